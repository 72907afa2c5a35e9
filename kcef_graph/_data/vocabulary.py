"""What the words of a column's name say of its cells."""

import re
from collections.abc import Collection, Hashable

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


KEYS = _set("id ids identifier ident uid uuid guid pid")
"""Words that say "identifier" wherever they stand."""
PERSONAL_NUMBERS = _set(
    "ssn sin nino nhs mrn npi cpf bsn pesel dni aadhaar personnummer passport iban account acct "
    "card phone telephone tel mobile fax msisdn imei licence license security insurance tax "
    "konto telefon"
)
"""Under these words, long numbers are identifiers."""
PERSONAL_TEXTS = _set("email mail address street surname username login plate vin")
SUBJECTS = _set(
    "patient subject subj person individual participant respondent customer cust client user "
    "member employee student pupil donor household family worker doctor physician teacher "
    "driver player author owner applicant borrower"
)
SERIALS = _set("no nr num number code key ref")
NAME_PARTS = _set("name first last full given middle maiden sur")
POSTCODES = _set("zip zipcode postcode postal postalcode plz fips")
LABELS = POSTCODES | _set(
    "state province region county district city town municipality country nation nationality "
    "area zone borough neighborhood neighbourhood location place origin destination dest airport "
    "station language currency diagnosis diagnoses diag dx icd disease condition procedure drug "
    "medication treatment cause species genus breed variety gene category type class kind group "
    "level status label product item sku brand make model manufacturer occupation job title "
    "industry sector department team party genre color colour year month week day"
)
"""Words for what many rows share, however many values it has."""
AMOUNTS = _set(
    "amount balance total sum value price cost income revenue sales salary wage pay profit "
    "assets debt budget gross gdp cap pop population count size volume bytes length distance "
    "views reads paid time timestamp date epoch"
)


def words(name: Hashable) -> list[str]:
    """The lower-case words of a name such as patientID, patient_id or patientid."""
    found = []
    for word in map(str.lower, _WORD.findall(str(name))):
        # Only a known stem is split off, so that "acid" and "paid" stay whole.
        ending = next((end for end in ("id", "name", "no") if word.endswith(end)), "")
        stem = word.removesuffix(ending)
        if ending and stem in SUBJECTS | NAME_PARTS | PERSONAL_NUMBERS | LABELS:
            found += [stem, ending]
        else:
            found.append(word)
    return found


def ends_in(name: Hashable, wanted: Collection[str]) -> bool:
    """Whether a name's last word, but for one such as "number" or "code", is among these."""
    telling = [word for word in words(name) if word not in SERIALS]
    return bool(telling) and telling[-1] in wanted
