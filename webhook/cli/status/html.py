"""HTML as a tree, so that users' text stays text."""

from xml.etree.ElementTree import Element

from webhook.model.text import printable

Child = Element | str


def tag(name: str, /, *children: Child, **attributes: str) -> Element:
    element = Element(name, {key.rstrip("_"): value for key, value in attributes.items() if value})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = printable(child)
        else:
            element.text = printable(child)
    return element


def legend(*keys: tuple[str, str]) -> Element:
    """Return a legend. Each key is a CSS class and what it stands for."""
    return tag("span", *(tag("span", tag("i", class_=kind), text) for kind, text in keys), class_="legend")
