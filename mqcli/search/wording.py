"""An action as typed -> the caption that is embedded, and the captions that it excludes."""

import logging
import re

from mqcli.errors import UsageError
from mqcli.search.actions import Action

_MAX_WORD_COUNT = 32
_UNSPACED = r"\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"  # Thai, Lao, Japanese and Chinese
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\s{_UNSPACED}]+")
_COMMAND = r"(?:please )?(?:find|show|search for|look for)(?: me)? "
_OCCASION = r"(?:(?:the|all|any|every|each) )*(?:moment|time|scene|part|clip)s? "
# A bare "find" or "show" is not a request: it may name the action itself.
_REQUEST = re.compile(
    rf"(?:{_COMMAND})?(?:{_OCCASION})?(?:when|where|whenever|at what time)(?:'s)? "
    r"(?:(?:does|do|did|is|are|was|were) (?:there )?)?"
    rf"|{_COMMAND}{_OCCASION}(?:of|with) |(?:please )?(?:find|show) me "
    r"|(?:every|each) time |(?:is|are) there "
)
# Elsewhere, "no" is usually part of a name, as in "a no parking sign".
_NEGATION = re.compile(
    r"(?<![\w'-])(?:(?P<pronoun>nobody|no one|nothing|^no)"
    r"|(?P<lack>without|(?:with|has|have|is|are|wearing|wears|and|but) no(?! longer| one))"
    r"|not|never|no longer|cannot|\w+n['\u2019]t)(?![\w'.-])"
)
_ARTICLE_BEFORE_NOUN = re.compile(r"^(?:an?|the) (?=\S+$)")
_QUOTATION = re.compile(r'\b(?:says|saying|reads)\b|["\u201c]')
_SCOPE_END = re.compile(r",| while |(?<!\ba)(?<!\ban)(?<!\bthe) (?=\w{2,}(?<!th)ing \w)")
_CONJUNCTION = re.compile(r",?(?: (?:and|but))?$")
_AUXILIARY = re.compile(r"(?: (?:who|that|which))?(?: (?:is|are|was|were|has|have|does|do|did))?$")
_EMPTY_SUBJECTS = {"", "a", "an", "the", "there"}


def count_words(text: str) -> int:
    """Return the length of `text` from 1 to 32; two characters of an unspaced script count as 1."""
    return min(max(len(_WORD.findall(text)), 1), _MAX_WORD_COUNT)


def rewrite_action(action: Action) -> Action:
    """Drop the question around `action.text`, and turn a negation into a negative query.

    Raises:
        UsageError: A negation has no subject, is one of several, or is in a negative query.
    """
    text = _strip_request(action.text)
    negatives = [_strip_request(text) for text in action.negative_texts]
    if negated := next(filter(_find_negations, negatives), None):
        raise UsageError(f'--not "{negated}" is a double negation; put what you want in --action')
    if _find_negations(text):
        text, negative = _split_negation(text)
        negatives.append(negative)
        message = '"%s" is searched as --action "%s" --not "%s"'
        logging.getLogger(__name__).info(message, action.name, text, negative)
    if text in negatives:
        raise UsageError(f'"{text}" is given to both --action and --not')
    if not negatives:  # "a car" and "car" then give the same result
        text = _ARTICLE_BEFORE_NOUN.sub("", text)
    return action._replace(text=text, negative_texts=tuple(negatives))


def _strip_request(text: str) -> str:
    statement = text.rstrip("?! ")
    request = _REQUEST.match(statement)
    return statement[request.end() if request else 0 :] or text


def _find_negations(text: str) -> list[re.Match[str]]:
    return list(_NEGATION.finditer(_QUOTATION.split(text)[0]))


def _split_negation(text: str) -> tuple[str, str]:
    """Return the caption without its negated part, and the caption with that part affirmed."""
    negation, *others = _find_negations(text)
    before = _CONJUNCTION.sub("", text[: negation.start()].strip())
    scope, *remainder = _SCOPE_END.split(text[negation.end() :].strip(), maxsplit=1)
    subject = _CONJUNCTION.sub("", _AUXILIARY.sub("", before))
    if others or not scope or subject in _EMPTY_SUBJECTS or negation["pronoun"]:
        raise UsageError(
            f'cannot search for the negation "{negation[0]}" in "{text}"; describe what is'
            ' visible, as in "an empty room", and give what to leave out to --not'
            ' (hyphenate a name, as in "no-entry sign")'
        )
    caption = " ".join([subject, *map(str.strip, remainder)])
    if negation["lack"]:
        return caption, f"{caption} with {scope}"
    if subject == before and scope.split()[0] in _EMPTY_SUBJECTS:  # "a cat, not a dog"
        return caption, scope
    return caption, f"{caption if remainder else before} {scope}"
