"""Which fields identify a person, judged by their names and by what they stand in."""

import re
from functools import lru_cache
from typing import Literal

Kind = Literal["name", "birth date", "address", "phone", "email", "id"]

PEOPLE = frozenset(
    """user customer client passenger traveler traveller guest patient member person people employee student contact
    recipient sender holder cardholder owner buyer applicant candidate subscriber payer payee beneficiary""".split()
)
_PAYMENTS = frozenset("payment card account wallet bank certificate voucher".split())
_NAME_PARTS = frozenset("first last middle full given family maiden nick legal preferred display billing".split())
_IDENTIFIERS = frozenset("id number num no ref uuid guid".split())
_ALONE: dict[str, Kind] = {
    **dict.fromkeys("firstname lastname fullname surname forename nickname".split(), "name"),
    **dict.fromkeys("dob birthday birthdate dateofbirth born".split(), "birth date"),
    **dict.fromkeys("address addr street zip zipcode postcode postal".split(), "address"),
    **dict.fromkeys("phone telephone tel mobile cellphone fax msisdn phonenumber".split(), "phone"),
    **dict.fromkeys("email".split(), "email"),
    **dict.fromkeys("username userid uid login ssn passport iban cvv cvc last4 pin ip".split(), "id"),
}
# A field that ends in one of these describes the value before it: `address_type`, `email_subject`.
_DESCRIPTIONS = frozenset(
    """type kind status count total verified enabled subject body text message content template format model plan
    file path role tier city state province country region""".split()
)
_WORD = re.compile(r"last4|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


@lru_cache(maxsize=4096)
def kind_of(field: str, within: str) -> Kind | None:
    """`within` is the field that holds this one or, for a call's own arguments and result, the tool's name."""
    words, outer = _words(field), _words(within)
    if not words or words[-1] in _DESCRIPTIONS:
        return None
    *before, last = words
    if last == "name":
        is_of_person = PEOPLE.intersection(before or outer[-2:]) or _NAME_PARTS.intersection(before[-1:])
        return "name" if is_of_person else None
    if "email" in words or words[:2] == ["e", "mail"]:
        return "email"
    if last == "to" and before in (["ship"], ["bill"], ["deliver"], ["sold"]):
        return "address"
    if "birth" in words:
        return "birth date"
    for word in words:
        if word in _ALONE:
            return _ALONE[word]
    if last in _IDENTIFIERS:
        owner = before[-2:] if before[-1:] == ["method"] else before[-1:] or outer
        is_personal = (PEOPLE | _PAYMENTS | {"tax", "national", "license", "security"}).intersection(owner)
        return "id" if is_personal else None
    if words == ["last", "four"] or words[-2:] == ["payment", "method"] or last == "card":
        return "id"
    if last in PEOPLE or (last in _NAME_PARTS and outer[-1:] == ["name"]):
        return "name"
    return "address" if outer[-1:] == ["address"] else None


def _words(field: str) -> list[str]:
    """In lower case and in the singular: `shippingAddresses` gives shipping, address."""
    return [_singular(word.lower()) for word in _WORD.findall(field)]


def _singular(word: str) -> str:
    if word.endswith("sses"):
        return word[:-2]
    return word if word.endswith(("ss", "us")) else word.removesuffix("s")
