"""The languages that have a stop list, by English name and ISO 639-1 code."""

from covey.errors import format_option
from covey.options import validate_choice

DEFAULT_LANGUAGE = "english"
LANGUAGE_CODES = {
    "afrikaans": "af", "arabic": "ar", "armenian": "hy", "basque": "eu", "bengali": "bn", "breton": "br",
    "bulgarian": "bg", "catalan": "ca", "chinese": "zh", "croatian": "hr", "czech": "cs", "danish": "da",
    "dutch": "nl", "english": "en", "esperanto": "eo", "estonian": "et", "finnish": "fi", "french": "fr",
    "galician": "gl", "german": "de", "greek": "el", "gujarati": "gu", "hausa": "ha", "hebrew": "he",
    "hindi": "hi", "hungarian": "hu", "indonesian": "id", "irish": "ga", "italian": "it", "japanese": "ja",
    "korean": "ko", "kurdish": "ku", "latin": "la", "latvian": "lv", "lithuanian": "lt", "malay": "ms",
    "marathi": "mr", "norwegian": "no", "persian": "fa", "polish": "pl", "portuguese": "pt",
    "romanian": "ro", "russian": "ru", "slovak": "sk", "slovenian": "sl", "somali": "so", "sotho": "st",
    "spanish": "es", "swahili": "sw", "swedish": "sv", "tagalog": "tl", "thai": "th", "turkish": "tr",
    "ukrainian": "uk", "urdu": "ur", "vietnamese": "vi", "yoruba": "yo", "zulu": "zu",
}  # fmt: skip


def parse_language(language: str) -> str:
    """Return the lowercase English name for a name, a code such as "de", or a tag such as "pt-BR"."""
    name = str(language).strip().lower()
    names_by_code = {code: name for name, code in LANGUAGE_CODES.items()}
    name = names_by_code.get(name.replace("_", "-").partition("-")[0], name)
    return validate_choice(format_option("language"), name, list(LANGUAGE_CODES))
