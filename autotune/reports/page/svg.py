"""Turns a matplotlib figure into markup that can stand beside others in one page."""

import io
import itertools
import re
from collections.abc import Mapping
from xml.etree import ElementTree

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

_serials = itertools.count()


def inline_svg(figure: Figure, label: str, tips: Mapping[str, str] | None = None) -> Markup:
    """`label` is for screen readers, and `tips` has the tooltip for each link's target."""
    text = io.StringIO()
    # The salt keeps this figure's clip paths and markers apart from those of the others.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": str(next(_serials))}):
        figure.savefig(text, format="svg", metadata={"Date": None})
    root = ElementTree.fromstring(text.getvalue())
    for element in root.iter():
        element.tag = _local(element.tag)
        element.attrib = {_local(name): _short(name, value) for name, value in element.items()}
        element.tail = None
        if element.tag == "g":
            element.text = None
            element.attrib.pop("id", None)
    for metadata in root.findall("metadata"):
        root.remove(metadata)
    for link in root.iter("a"):
        link.attrib.pop("target", None)
        ElementTree.SubElement(link, "title").text = (tips or {}).get(link.attrib["href"])
    root.attrib = {"viewBox": root.attrib["viewBox"], "role": "img", "aria-label": label}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _local(name: str) -> str:
    """Inside HTML, SVG needs no namespaces."""
    return name.rpartition("}")[2]


def _short(name: str, value: str) -> str:
    """Coordinates to a hundredth of a point."""
    return re.sub(r"(\.\d\d)\d+", r"\1", value) if name in ("d", "x", "y") else value
