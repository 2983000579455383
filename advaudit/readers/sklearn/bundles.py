"""A dict that holds one estimator, as people save a model together with its settings."""

from advaudit.readers.sklearn.inert import EstimatorError, Record, short_name

_LIBRARIES = ("sklearn", "xgboost", "lightgbm")
_HELPERS = ("LabelEncoder", "Bunch")  # they never stand between the data and the scores


def only_estimator(tree: object) -> tuple[object, tuple[str, ...]]:
    """The estimator in a dict, and sentences on what was left out. Anything else is returned as it is."""
    if not isinstance(tree, dict):
        return tree, ()
    keys = [key for key, value in tree.items() if _is_estimator(value)]
    if len(keys) > 1:
        raise EstimatorError(
            f"this is a dict with several estimators ({', '.join(f'{key!r:.40}' for key in keys[:10])}). "
            "Save the classifier alone, and give a transformer that runs before it with --preprocess FILE."
        )
    if not keys:
        return tree, ()
    notes = [f"The file holds a dict, of which the entry {keys[0]!r:.40} is used."]
    if cuts := [key for key in tree if "thresh" in str(key).lower() or "cutoff" in str(key).lower()]:
        notes.append(f"Its entry {cuts[0]!r:.40} is not applied. Give a decision threshold with --threshold.")
    return tree[keys[0]], tuple(notes)


def _is_estimator(node: object) -> bool:
    if not isinstance(node, Record):
        return type(node).__name__ not in _HELPERS and (hasattr(node, "fit") or hasattr(node, "predict"))
    return node.name.partition(".")[0] in _LIBRARIES and short_name(node.name) not in _HELPERS
