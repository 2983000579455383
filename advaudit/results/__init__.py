"""The frozen results of the commands. Their fields are those of the JSON reports."""
