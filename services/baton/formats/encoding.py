"""Which encoding a file was saved in."""

import chardet
import structlog

# What editors and spreadsheets write. With every code page in play, short files are misread.
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WINDOWS = ("cp1252", "cp1251", "cp932", "cp949", "gb18030")

log = structlog.get_logger()


def encoding_of(sample: bytes, name: str) -> str:
    """The codec for the file `name`, which starts with `sample`."""
    # ASCII fits every code page, and says nothing. In UTF-16, about half of it would be NULs.
    if sample.isascii() and sample.count(0) <= len(sample) // 8:
        return "utf-8"
    detected = chardet.detect(
        sample,
        max_bytes=len(sample) + 1,
        include_encodings=_UNICODE + _WINDOWS,
        no_match_encoding="utf-8",
        compat_names=False,
    )
    encoding = detected["encoding"] or "utf-8"
    if encoding in _WINDOWS:
        log.warning("not UTF-8, so its encoding is a guess", file=name, encoding=encoding)
    return encoding
