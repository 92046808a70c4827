"""Any text as TeX that pdflatex can set without packages, and an estimate of its width."""

import math
import re
import unicodedata

from rlinfer.reports.table import printable

# A document that has fonts for other scripts can define this to give its first argument.
FALLBACK = r"\providecommand{\rlinferchar}[2]{[U+#2]}"


def _pairs(words: str) -> dict[str, str]:
    return {word[0]: word[1:] for word in words.split()}


_TEXT = _pairs(
    r"\textbackslash ^textasciicircum <textless >textgreater |textbar "
    "`textasciigrave ßss æae ÆAE œoe ŒOE øo ØO łl ŁL ıi ¡textexclamdown ¿textquestiondown "
    "–textendash —textemdash ‘textquoteleft ’textquoteright “textquotedblleft …dots §S ¶P "
    "”textquotedblright £pounds €texteuro ¥textyen ¢textcent ©copyright ®textregistered "
    "™texttrademark †dag ‡ddag ‰textperthousand"
)
_MATH = _pairs(
    "αalpha βbeta γgamma δdelta εvarepsilon ϵepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu "
    "µmu νnu ξxi πpi ρrho σsigma ςvarsigma τtau υupsilon φvarphi ϕphi χchi ψpsi ωomega ΓGamma "
    "ΔDelta ΘTheta ΛLambda ΞXi ΠPi ΣSigma ΥUpsilon ΦPhi ΨPsi ΩOmega ±pm ×times ÷div ·cdot ≤leq "
    "≥geq ≠neq ≈approx ∞infty →rightarrow ←leftarrow ↑uparrow ↓downarrow ∈in √surd ∆Delta ¬neg "
    "~sim •bullet ∂partial ∧wedge ∨vee"
)
_ACCENTS = {
    unicodedata.lookup(f"COMBINING {name}"): command
    for name, command in {
        "GRAVE ACCENT": "`",
        "ACUTE ACCENT": "'",
        "CIRCUMFLEX ACCENT": "^",
        "TILDE": "~",
        "MACRON": "=",
        "BREVE": "u",
        "DOT ABOVE": ".",
        "DIAERESIS": '"',
        "RING ABOVE": "r",
        "DOUBLE ACUTE ACCENT": "H",
        "CARON": "v",
        "DOT BELOW": "d",
        "CEDILLA": "c",
        "COMMA BELOW": "textcommabelow",
    }.items()
}
# The default font encoding lacks these, and LaTeX always has T1 at hand.
_T1 = _pairs(
    "ąk{a} Ąk{A} ęk{e} Ęk{E} įk{i} Įk{I} ųk{u} Ųk{U} þth ÞTH ðdh ÐDH đdj ĐDJ «guillemotleft "
    "»guillemotright „quotedblbase"
)
_LETTERS = (
    {letter: "\\" + letter for letter in "&%$#_{}"}
    # After a line break, a bare bracket or star would be read as the break's argument.
    | {letter: f"{{{letter}}}" for letter in "[]*"}
    | {letter: f"\\{command}{{}}" for letter, command in _TEXT.items()}
    | {letter: f"$\\{command}$" for letter, command in _MATH.items()}
    | {letter: f"{{\\fontencoding{{T1}}\\selectfont\\{name}}}" for letter, name in _T1.items()}
    | dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧο", "ABEZHIKMNOPTXo", strict=True))
    | {'"': r"\texttt{\char34}", "−": "$-$", "°": r"$^\circ$", "′": "$'$", "⁄": "/"}
)
# In the width of a digit, about as in Computer Modern.
_WIDTHS = {
    **dict.fromkeys(".,:;!'|[]il", 0.56),
    **dict.fromkeys(" ()fjrst", 0.75),
    **dict.fromkeys("0123456789acegoz/*_", 1.0),
    **dict.fromkeys("bdhknpquvxy", 1.12),
    **dict.fromkeys("mwMW%@—…", 2.05),
}
_WIDE, _FALLBACK_WIDTH = 1.6, 9.5


def escape(text: object, room: float = math.inf) -> str:
    """Write text as TeX. A word that is wider than `room` digits may be broken anywhere."""
    words = (
        (r"\allowbreak{}" if _width(word) > room else "").join(map(_letter, word))
        for word in printable(text).split(" ")
    )
    # TeX would join these pairs into dashes and quotation marks.
    return re.sub(r"([-',])(?=\1)", r"\1{}", " ".join(words))


def measure(text: str) -> int:
    """Return about how many digits wide the text will be."""
    return math.ceil(_width(printable(text)))


def _width(text: str) -> float:
    # A hyphen is as wide as a minus sign, except in an exponent.
    text = text.replace("e-", "e ")
    return sum(
        _WIDTHS.get(letter) or max(_WIDE, _FALLBACK_WIDTH * _letter(letter).count(r"\rlinferchar"))
        for letter in text
    )


def _letter(letter: str) -> str:
    if letter in _LETTERS or letter.isascii():
        return _LETTERS.get(letter, letter)
    base, *rest = list(unicodedata.normalize("NFKD", letter))
    if base.isascii() or base in _LETTERS:
        if rest and base != " " and all(mark in _ACCENTS for mark in rest):
            text = r"\i" if base == "i" and rest != ["\N{COMBINING DOT BELOW}"] else _letter(base)
            # TeX can put a mark below an accented letter, but no accent on a marked one.
            for mark in sorted(rest, key=unicodedata.combining, reverse=True):
                text = f"\\{_ACCENTS[mark]}{{{text}}}"
            return text
        if all(part.isascii() or part in _LETTERS for part in rest):
            text = "".join(map(_letter, [base, *rest]))
            form = unicodedata.decomposition(letter).partition(" ")[0]
            command = {"<super>": r"\textsuperscript", "<sub>": r"\textsubscript"}.get(form)
            return f"{command}{{{text}}}" if command else text
    return rf"\rlinferchar{{{letter}}}{{{ord(letter):04X}}}"
