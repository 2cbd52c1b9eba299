"""Parsing of XML files. Entity declarations are refused, and no external resource is read."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element, TreeBuilder

from arraymetrics._core.lazy_imports import require_extra

with require_extra("files", "XML files need {}"):
    from defusedxml import DefusedXmlException
    from defusedxml.ElementTree import ParseError, XMLParser


def parse_xml(path: str, content: bytes, entities: Mapping[str, str] = {}) -> Element:
    """Return the root element of an XML file. A tag in a namespace is `namespace}name`.

    Args:
        path: The file's name in error messages.
        content: The file's content.
        entities: The values of the entities that an external DTD may define.
    """
    builder = TreeBuilder()
    parser = XMLParser(target=builder)
    parser.entity.update(entities)
    # The parser's own element handlers are Python wrappers, which take most of its time.
    expat_parser = parser.parser
    expat_parser.ordered_attributes = False
    expat_parser.StartElementHandler, expat_parser.EndElementHandler = builder.start, builder.end
    try:
        parser.feed(content)
        root: Element = parser.close()
    except DefusedXmlException:
        raise ValueError(f"{path} declares XML entities, which are not allowed.") from None
    # An unsupported or unknown encoding raises ValueError or LookupError.
    except (ParseError, ValueError, LookupError) as error:
        raise ValueError(f"{path} cannot be parsed as XML: {error}.") from None
    return root
