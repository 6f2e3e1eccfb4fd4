"""What a column's name says about it."""

import re

_LABEL = {"class", "classes", "label", "labels", "target", "targets"}
_LABEL_QUALIFIERS = {"name", "id", "code", "value", "variable", "true"}
_ID = {"id", "uuid", "guid"}
_CODE = {*_ID, "class", "classes", "code", "category", "type", "group", "cluster", "species", "zip"}
_CODE |= {"kind", "variety", "genre", "cultivar", "breed"}
_MONEY = {"price", "cost", "charges", "sales", "revenue", "profit", "salary", "wage", "income"}
_VERDICT = {"outcome", "diagnosis", "survived", "churn", "bought", "purchased", "approved", "fraud", "spam"}
_OUTCOME = {*_MONEY, *_VERDICT, "result", "response", "quality", "rating", "purchase", "passed"}
_QUANTITY = _MONEY | {"amount", "balance", "value", "budget", "loan", "total", "count", "population", "views"}
_QUANTITY |= {"volume", "size", "area", "length", "distance", "mileage", "miles", "km", "weight", "duration"}
_NUMBERED = {"customer", "client", "account", "user", "member", "patient", "student", "employee", "sample"}
_NUMBERED |= {"order", "invoice", "ticket", "policy", "phone", "serial", "key", "ref", "no", "nr"}
_ROW_NAMES = re.compile(
    r"unnamed: \d+(\.\d+)?|__index_level_\d+__|row[ ._]?names?|id[ ._]?(number|no)\.?", re.I
)
_COUNTER = re.compile(r"index|idx|row|#|no\.?|nr\.?|(row|serial)[ ._]?(number|num|no)\.?", re.I)


def is_label_name(name: str) -> bool:
    """`class`, `Target`, `true_label`."""
    words = set(_words(name))
    return bool(words & _LABEL) and words <= _LABEL | _LABEL_QUALIFIERS


def is_outcome_name(name: str) -> bool:
    """Whether a name is that of something that people often want to predict."""
    return not _OUTCOME.isdisjoint(_words(name))


def is_verdict_name(name: str) -> bool:
    """Whether a name is that of an outcome that is hardly ever a feature."""
    return name.lower() in _VERDICT


def is_quantity_name(name: str) -> bool:
    return not _QUANTITY.isdisjoint(_words(name))


def is_code_name(name: str) -> bool:
    """Whether numbers under this name stand for kinds of things."""
    return not _CODE.isdisjoint(_words(name))


def are_alike(name: str, other: str) -> bool:
    """Whether two names are of one series, as `pixel7` and `pixel8`, or `petal_length` and `petal_width`."""
    return not set(_words(name)).isdisjoint(_words(other))


def is_id_name(name: str) -> bool:
    words = _words(name)
    return not _ID.isdisjoint(words[-1:]) or words[:1] == ["id"] or bool(_ROW_NAMES.fullmatch(name))


def is_numbered_name(name: str) -> bool:
    """Whether a name is that of something that is known by its number: `customer`, `Order Number`."""
    return not _NUMBERED.isdisjoint([word for word in _words(name) if word != "number"][-1:])


def is_date_name(name: str) -> bool:
    return not {"date", "day", "datum", "fecha", "timestamp"}.isdisjoint(_words(name))


def is_counter_name(name: str) -> bool:
    return bool(_COUNTER.fullmatch(name))


def is_key_name(name: str) -> bool:
    """Whether a name suits a column in which each row differs."""
    return not {*_ID, "name", "date", "time"}.isdisjoint(_words(name)) or is_counter_name(name)


def _words(name: str) -> list[str]:
    """The words of `patient_id`, `PatientID` or `patient id`."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
