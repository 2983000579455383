"""Files and live objects in, `Model` and `Dataset` out. Every format quirk ends here."""
