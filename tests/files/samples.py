"""Builders of annotation and results files."""

import zipfile
from collections import defaultdict

# The ways in which editors and operating systems save the same text.
TEXT_VARIANTS = {
    "unchanged": lambda text: text,
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: text.replace("\n", " \n\n").rstrip(),
}


def apply_variant(variant, files):
    """Transform each text in `files` with the entry `variant` of `TEXT_VARIANTS`."""
    return {name: TEXT_VARIANTS[variant](text) for name, text in files.items()}


def make_voc_xml(*objects):
    return "<annotation>\n" + "".join(objects) + "</annotation>\n"


def make_voc_object(name, box, difficult=0, children="", tag="object"):
    """Format an XML object. `box` may be incomplete, and `difficult=None` omits that element."""
    coordinates = "".join(
        f"<{key}>{value}</{key}>"
        for key, value in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=False)
    )
    flag = "" if difficult is None else f"<difficult>{difficult}</difficult>"
    return f"<{tag}>{children}<name>{name}</name>{flag}<bndbox>{coordinates}</bndbox></{tag}>\n"


def make_text_files(rows, separator=" "):
    """Group rows `(file_name, *fields)` into the text of each file, with one line per row."""
    lines_by_file = defaultdict(list)
    for name, *fields in rows:
        lines_by_file[name].append(separator.join(map(str, fields)) + "\n")
    return {name: "".join(lines) for name, lines in lines_by_file.items()}


def write_zip(path, files, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path
