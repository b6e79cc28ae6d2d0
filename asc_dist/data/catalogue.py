"""The data sets that `download` knows, and archive tables for others."""

import re
from dataclasses import dataclass
from pathlib import Path

from asc_dist.data.sources import rows
from asc_dist.data.sources.columns import key
from asc_dist.errors import UserError, suggestion

TAU_LICENCE = (
    "TAU Urban Acoustic Scenes {year} Mobile, copyright (c) {year} Tampere University and its licensors. "
    "It is for experimental and non-commercial use only, and publications must acknowledge the Audio Research Group "
    "at Tampere University of Technology. The full licence comes with the data set: {url}"
)
# Zenodo's record, the year and kind in the file names, and each archive's part, MD5 and, if known, size in bytes.
_KNOWN = {
    "dcase2020": (
        3819968,
        2020,
        "development",
        """
        doc      175f40dc3fec144347abad4d2962b7ae      18066
        meta     6eae9db553ce48e4ea246e34e50a3cf5     214159
        audio.1  b1e85b8a908d3d6a6ab73268f385d5c8 1726039031
        audio.2  4310a13cc2943d6ce3f70eba7ba4c784 1782268370
        audio.3  ed38956c4246abb56190c1e9b602b7b8 1870468865
        audio.4  97ab8560056b6816808dedc044dcc023 1879413176
        audio.5  b50f5e0bfed33cd8e52cb3e7f815c6cb 1823936584
        audio.6  fbf856a3a86fff7520549c899dc94372 1827246144
        audio.7  0dbffe7b6e45564da649378723284062 1728630243
        audio.8  bb6f77832bf0bd9f786f965beb251b2e 1748646043
        audio.9  a65596a5372eab10c78e08a0de797c9e 1780487215
        audio.10 2ad595819ffa1d56d2de4c7ed43205a6 1726068853
        audio.11 0ad29f7040a4e6a22cfd639b3a6738e5 1744480272
        audio.12 e5f4400c6b9697295fab4cf507155a2f 1738707195
        audio.13 8855ab9f9896422746ab4c5d89d8da2f 1835797785
        audio.14 092ad744452cd3e7de78f988a3d13020 1846390881
        audio.15 4b5eb85f6592aebf846088d9df76b420 1869032508
        audio.16 2e0a89723e58a3836be019e6996ae460  436971777
        """,
    ),
    "dcase2020-eval": (
        3685828,
        2020,
        "evaluation",
        """
        doc      2f1ac2991111c6ee1d51bec6e27bd825       8030
        meta     b8d9bb50faa282be170b81dc57e2b8b3      28811
        audio.1  632841f6b1ef9ed962ea61f879967411 1668607729
        audio.2  711fb0469f9b66669a300ebd1de24e9b 1674217327
        audio.3  575e517b826a5faf020be22ce766adf8 1672649006
        audio.4  5919fcbe217964756892a9661323c020 1665432028
        audio.5  c733767217f16c746f50796c65ca1dd6 1680713648
        audio.6  f39feb24910ffc97413e9c94b418f7ab 1670741441
        audio.7  90bad61f14163146702d430cf8241932 1673394812
        audio.8  4db5255382a5e5cab2d463c0d836b888 1433443122
        """,
    ),
    # These checksums are those that the soundata package lists.
    "tau2022": (
        6337421,
        2022,
        "development",
        """
        doc      9c4f610bdb5d3e3e72a17d393a26452a
        meta     419b6ff6570f1030730352dc80cd8d15
        audio.1  8be14bdbd844481dce059ab31fbd2239
        audio.2  e821abda49b069248bb75eab39df7575
        audio.3  9c7897f78bb42ca0008936daddf3f8f3
        audio.4  53ec3e37c0fc0be75f53c5abbc5300b8
        audio.5  528422c33c5d10263203d2c61cb1f3be
        audio.6  4759a9465c903e13e57d5e82e791fc28
        audio.7  6d545fc83a55a17856a9ccc1ac9aff6b
        audio.8  3a2916a9b5d3f43cc7a22a62b180b0d9
        audio.9  071f664c86639ad730f7be4e3c39d886
        audio.10 e0839d019e9b77ecbcbb0eff85965530
        audio.11 fc60f1c83726be3963ae14fbcb95eeb4
        audio.12 02246547f86c0a814dc63ec65d7033bb
        audio.13 88ae9ef884665140d1572d8061725e00
        audio.14 c3f400d74ae90e5190dc518cde43de47
        audio.15 85594c6fe4f91c10aa2a410f748103b8
        audio.16 6e2df8438c69f6789414aeba8cbad9d8
        """,
    ),
}


@dataclass(frozen=True)
class Archive:
    filename: str
    url: str
    md5: str
    size: int  # 0 until the server has been asked


def known(name: str) -> tuple[list[Archive], str]:
    """A data set's archives and the terms of its licence."""
    if name not in _KNOWN:
        raise UserError(f"There is no data set called {name}. {suggestion(name, _KNOWN)}")
    record, year, kind, lines = _KNOWN[name]
    page, archives = f"https://zenodo.org/record/{record}", []
    for part, md5, *size in map(str.split, lines.strip().splitlines()):
        filename = f"TAU-urban-acoustic-scenes-{year}-mobile-{kind}.{part}.zip"
        archives.append(Archive(filename, f"{page}/files/{filename}", md5, sum(map(int, size))))
    return archives, TAU_LICENCE.format(url=page, year=year)


def read_archive_table(path: Path) -> list[Archive]:
    """The columns are `filename`, `md5`, `bytes` and, unless a mirror is given, `url`."""
    expected = "expected the columns filename, url, md5 and bytes."
    try:
        table = rows.load(path, {})
    except rows.NoTableError:
        raise UserError(f"{path}: {expected}") from None
    archives: dict[str, Archive] = {}
    for line, cells in table.rows:
        row, place = dict(zip(map(key, table.header), cells)), f"{path}, line {line}"
        filename, url, md5, size = (row.get(name, "") for name in ("filename", "url", "md5", "bytes"))
        if not (filename and re.fullmatch(r"[0-9a-fA-F]{32}", md5) and size.isdecimal()):
            raise UserError(f"{place}: {expected}")
        if filename.startswith(".") or "/" in filename or "\\" in filename:
            raise UserError(f"{place}: {filename} would lie outside the folder, or be hidden. Give a plain name.")
        if filename in archives:
            raise UserError(f"{place}: {filename} is listed twice. Keep one row.")
        archives[filename] = Archive(filename, url, md5.lower(), int(size))
    if not archives:
        raise UserError(f"{path} lists no archives.")
    return list(archives.values())
