#!/usr/bin/env python3
"""Checks that sibling modules form layers, with no import circle, at every level of every crate.

The siblings of a level are the child modules of one parent, plus the items that the parent's own file defines.
A sibling uses another if its code names an item that the other defines, through however many re-exports.
Declaring a module or re-exporting a name is not a use. Comments, strings and `#[cfg(test)]` items are ignored.

The check reads paths and knows no types, so it does not see a method call on a value whose type is never named.

The exit status is 1 if there is a circle, and 2 if the source could not be understood.
"""

from __future__ import annotations

import argparse
import os
import re
import sys
import tomllib
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

TOKEN = re.compile(
    r"""
      (?P<ignored> \s+ | //[^\n]* )
    | (?P<block_comment> /\* )
    | (?P<literal>
          [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)
        | [bc]?"(?:\\.|[^"\\])*"
        | b?'(?:\\.[^']*|[^'\\])'
        | '\w+
      )
    | (?:r\#)?\w+ | :: | \.\. | .
    """,
    re.VERBOSE | re.DOTALL,
)
COMMENT_MARK = re.compile(r"/\*|\*/")
NAME = re.compile(r"(?:r#)?[^\W\d]\w*")
OPENING = {"(", "[", "{"}
CLOSING = {")", "]", "}"}
DEFINING_KEYWORDS = {"const", "enum", "fn", "static", "struct", "trait", "type", "union"}
ITEM_KEYWORDS = DEFINING_KEYWORDS | {"async", "impl", "mod", "unsafe", "use"}

# The segments of a Rust path, such as ("crate", "store", "Store").
Segments = tuple[str, ...]


class SourceError(Exception):
    """The source holds something that this check cannot follow."""


@dataclass(frozen=True)
class Token:
    text: str
    line: int


@dataclass(frozen=True)
class Mention:
    """A path that a module's code contains."""

    path: Segments
    line: int


@dataclass(eq=False)
class Module:
    name: str
    parent: Module | None
    file: Path
    # The folder that holds the files of the child modules.
    folder: Path
    children: dict[str, Module] = field(default_factory=dict)
    items: set[str] = field(default_factory=set)
    imports: dict[str, Segments] = field(default_factory=dict)
    glob_imports: list[Segments] = field(default_factory=list)
    mentions: list[Mention] = field(default_factory=list)
    variables: set[str] = field(default_factory=set)

    def lineage(self) -> list[Module]:
        """Returns the modules from the crate's root down to this one."""
        return [*self.parent.lineage(), self] if self.parent else [self]

    def with_descendants(self) -> Iterator[Module]:
        yield self
        for child in self.children.values():
            yield from child.with_descendants()


def tokenize(source: str) -> list[Token]:
    """Splits Rust source into tokens. Comments are dropped, and each string, character or lifetime becomes `"`."""
    tokens = []
    position, line = 0, 1
    while match := TOKEN.match(source, position):
        end = match.end()
        if match["block_comment"]:
            end = end_of_block_comment(source, position)
        elif not match["ignored"]:
            tokens.append(Token('"' if match["literal"] else match[0], line))
        line += source.count("\n", position, end)
        position = end
    return tokens


def end_of_block_comment(source: str, start: int) -> int:
    depth = 0
    for mark in COMMENT_MARK.finditer(source, start):
        depth += 1 if mark[0] == "/*" else -1
        if depth == 0:
            return mark.end()
    return len(source)


class Parser:
    """Reads one file, and the files of the modules that it declares, into a tree of modules."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.tokens = tokenize(file.read_text(encoding="utf-8"))
        self.position = 0

    def peek(self, offset: int = 0) -> str:
        index = self.position + offset
        return self.tokens[index].text if 0 <= index < len(self.tokens) else ""

    def take(self) -> str:
        text = self.peek()
        if not text:
            raise SourceError(f"{self.file}: the file ends in the middle of an item")
        self.position += 1
        return text

    def accept(self, *texts: str) -> bool:
        """Consumes the next tokens if they are these, and returns whether they were."""
        found = all(self.peek(offset) == text for offset, text in enumerate(texts))
        if found:
            self.position += len(texts)
        return found

    def line(self) -> int:
        return self.tokens[min(self.position, len(self.tokens) - 1)].line

    def read_body(self, module: Module) -> None:
        """Reads to the end of the file, or to the brace that closes an inline module."""
        depth = 0
        while self.peek() and depth >= 0:
            if self.accept("#", "[", "cfg", "(", "test", ")", "]"):
                self.skip_test_item()
            elif self.accept("#", "[", "path", "="):
                raise SourceError(f"{self.file}:{self.line()}: #[path] is not supported")
            elif self.accept_visibility():
                if self.accept("use"):
                    self.read_use_tree(module, (), is_reexport=True)
            elif self.peek(1) != "<" and self.accept("use"):
                self.read_use_tree(module, (), is_reexport=False)
            elif self.accept("mod"):
                self.read_child(module)
            elif self.accept("macro_rules", "!"):
                module.items.add(self.take())
            elif NAME.fullmatch(self.peek()):
                self.read_path(module, at_top_level=depth == 0)
            else:
                text = self.take()
                depth += (text in OPENING) - (text in CLOSING)

    def accept_visibility(self) -> bool:
        if not self.accept("pub"):
            return False
        if self.peek() == "(" and self.peek(1) in {"crate", "super", "self", "in"}:
            self.skip_brackets()
        return True

    def skip_brackets(self) -> None:
        """Skips an opening bracket and everything up to its partner."""
        self.take()
        while self.peek() not in CLOSING:
            self.skip_token_or_brackets()
        self.take()

    def skip_token_or_brackets(self) -> None:
        if self.peek() in OPENING:
            self.skip_brackets()
        else:
            self.take()

    def skip_test_item(self) -> None:
        """Skips the item after `#[cfg(test)]`. A field or a statement is left to be read as ordinary code."""
        while self.accept("#"):
            self.skip_brackets()
        self.accept_visibility()
        if self.peek() not in ITEM_KEYWORDS:
            return
        while self.peek() not in {";", "{"}:
            self.skip_token_or_brackets()
        self.skip_token_or_brackets()

    def read_child(self, parent: Module) -> None:
        name = self.take()
        folder = parent.folder / name.removeprefix("r#")
        if self.accept("{"):
            child = Module(name, parent, self.file, folder)
            self.read_body(child)
        else:
            files = [file for file in (folder.with_suffix(".rs"), folder / "mod.rs") if file.is_file()]
            if not files:
                raise SourceError(f"{self.file}:{self.line()}: cannot find the file of module {name}")
            child = Module(name, parent, files[0], folder)
            Parser(child.file).read_body(child)
        parent.children[name] = child

    def read_use_tree(self, module: Module, prefix: Segments, is_reexport: bool) -> None:
        """Reads what follows `use`, or one member of a group in braces."""
        line = self.line()
        path = prefix
        self.accept("::")
        while self.peek(1) == "::":
            path += (self.take(),)
            self.take()
        if self.accept("{"):
            while not self.accept("}"):
                self.read_use_tree(module, path, is_reexport)
                self.accept(",")
            return
        if self.accept("*"):
            module.glob_imports.append(path)
        else:
            if not self.accept("self"):
                path += (self.take(),)
            name = self.take() if self.accept("as") else path[-1]
            if name != "_":
                module.imports[name] = path
        if not is_reexport:
            module.mentions.append(Mention(path, line))

    def read_path(self, module: Module, at_top_level: bool) -> None:
        """Reads a name or a path, and records it as a definition, a variable or a mention."""
        line, before = self.line(), self.peek(-1)
        is_static_mut = before == "mut" and self.peek(-2) == "static"
        path: Segments = (self.take(),)
        while self.peek() == "::" and NAME.fullmatch(self.peek(1)):
            self.take()
            path += (self.take(),)
        name, after = path[0], self.peek()

        if before in {".", "::"}:
            return
        if len(path) > 1:
            module.mentions.append(Mention(path, line))
        elif before in DEFINING_KEYWORDS or is_static_mut:
            if at_top_level:
                module.items.add(name)
        elif name.islower() and (before in {"let", "for", "|"} or after == ":"):
            module.variables.add(name)
        elif name not in module.variables or after == "(":
            module.mentions.append(Mention(path, line))


@dataclass(frozen=True)
class Target:
    """What a path leads to: an item that `module` defines, or the module itself."""

    module: Module
    is_item: bool


class UnknownName(Exception):
    """A path leads into a module of this crate that has no such name."""


# The look-ups that are under way. Imports may refer to each other, and this keeps a look-up from repeating itself.
Trail = frozenset[tuple[Module, str]]


def resolve(scope: Module, path: Segments, trail: Trail = frozenset()) -> Target | None:
    """Follows a path written in `scope`. Returns None if it starts at a local name or leads out of the crate."""
    if path[0] == "crate":
        return resolve_within(scope.lineage()[0], path[1:], trail)
    if path[0] in {"self", "super"} or has_name(scope, path[0], trail):
        return resolve_within(scope, path, trail)
    return None


def resolve_within(module: Module, path: Segments, trail: Trail) -> Target | None:
    if not path:
        return Target(module, is_item=False)
    name, rest = path[0], path[1:]
    if name == "self":
        return resolve_within(module, rest, trail)
    if name == "super" and module.parent:
        return resolve_within(module.parent, rest, trail)
    # A function may share its name with a module. Only the module can have more segments after it.
    if name in module.children and (rest or not (name in module.items or name in module.imports)):
        return resolve_within(module.children[name], rest, trail)
    if name in module.items:
        is_other_crate = bool(rest) and name.islower() and name not in module.imports
        if is_other_crate:
            return None
        if not rest or name not in module.imports:
            return Target(module, is_item=True)
    trail |= {(module, name)}
    if name in module.imports:
        return resolve(module, module.imports[name] + rest, trail)
    if source := glob_source(module, name, trail):
        return resolve_within(source, path, trail)
    raise UnknownName(f"{module.file} neither defines nor imports {name}")


def has_name(module: Module, name: str, trail: Trail) -> bool:
    if name in module.children or name in module.items:
        return True
    if (module, name) in trail:
        return False
    return name in module.imports or glob_source(module, name, trail | {(module, name)}) is not None


def glob_source(module: Module, name: str, trail: Trail) -> Module | None:
    """Returns the module from which a `use path::*` brings `name` into `module`."""
    if (module, "*") in trail:
        return None
    for path in module.glob_imports:
        target = resolve(module, path, trail | {(module, "*")})
        if target and not target.is_item and has_name(target.module, name, trail):
            return target.module
    return None


# For each sibling, the siblings that it uses, each with the first place where it does so.
Graph = dict[str, dict[str, str]]


def build_graphs(root: Module) -> dict[Module, Graph]:
    """Returns the graph of siblings under each module that has children."""
    graphs: dict[Module, Graph] = {
        parent: {name: {} for name in [parent.file.name, *parent.children]}
        for parent in root.with_descendants()
        if parent.children
    }
    for user in root.with_descendants():
        for mention in user.mentions:
            place = f"{user.file}:{mention.line}: {'::'.join(mention.path)}"
            try:
                target = resolve(user, mention.path)
            except UnknownName as error:
                raise SourceError(f"{place} cannot be resolved: {error}") from error
            if target is None or target.module is user:
                continue
            # A lone name that matches a module is a variable. A path that ends at an ancestor names nothing in it.
            if not target.is_item and (len(mention.path) == 1 or target.module in user.lineage()):
                continue
            parent = [module for module in user.lineage() if module in target.module.lineage()][-1]
            graphs[parent][sibling_name(parent, user)].setdefault(sibling_name(parent, target.module), place)
    return graphs


def sibling_name(parent: Module, module: Module) -> str:
    """Returns the name of the sibling under `parent` that contains `module`."""
    if module is parent:
        return parent.file.name
    return module.lineage()[len(parent.lineage())].name


def shortest_route(graph: Graph, start: str, goal: str) -> list[str] | None:
    routes = deque([[start]])
    seen = {start}
    while routes:
        route = routes.popleft()
        if route[-1] == goal:
            return route
        for used in sorted(graph[route[-1]].keys() - seen):
            seen.add(used)
            routes.append([*route, used])
    return None


def find_circles(graph: Graph) -> list[list[str]]:
    """Returns circles, shortest first, that together show every edge that lies on any circle."""
    candidates = [
        [user, *route] for user in graph for used in graph[user] if (route := shortest_route(graph, used, user))
    ]
    circles = []
    shown: set[tuple[str, str]] = set()
    for circle in sorted(candidates, key=lambda circle: (len(circle), circle)):
        if not shown.issuperset(pairwise(circle)):
            shown.update(pairwise(circle))
            circles.append(circle)
    return circles


def print_layers(parent: Module, graph: Graph) -> None:
    """Prints the siblings from the bottom layer up. Each uses only siblings in the layers before its own."""
    print(f"{parent.folder}/")
    height: dict[str, int] = {}
    while ready := [name for name in graph if name not in height and graph[name].keys() <= height.keys()]:
        height |= dict.fromkeys(ready, max(height.values(), default=0) + 1)
    layers = defaultdict(list)
    for name in [*height, *(graph.keys() - height.keys())]:
        layers[str(height.get(name, "in or above a circle"))].append(name)
    for label, names in layers.items():
        print(f"  {label}: {', '.join(sorted(names))}")


def read_crate(crate: Path) -> list[Module]:
    """Returns the root modules of the crate's library and program."""
    source = crate / "src"
    roots = [Module("crate", None, file, source) for file in (source / "lib.rs", source / "main.rs") if file.is_file()]
    if not roots:
        raise SourceError(f"{source} has neither lib.rs nor main.rs")
    for root in roots:
        Parser(root.file).read_body(root)
    return roots


def workspace_crates() -> list[Path]:
    workspace = Path(os.path.relpath(Path(__file__).resolve().parent.parent))
    manifest = tomllib.loads((workspace / "Cargo.toml").read_text(encoding="utf-8"))
    return [workspace, *(workspace / member for member in manifest["workspace"]["members"])]


def check_crate(crate: Path, show_layers: bool) -> int:
    """Prints the crate's circles and returns how many there are."""
    count = 0
    for root in read_crate(crate):
        for parent, graph in build_graphs(root).items():
            if show_layers:
                print_layers(parent, graph)
            for circle in find_circles(graph):
                count += 1
                print(f"Circle in {parent.folder}/: {' -> '.join(circle)}")
                for user, used in pairwise(circle):
                    print(f"    {graph[user][used]}")
    return count


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("crates", nargs="*", type=Path, help="folders of crates (default: the whole workspace)")
    parser.add_argument("--show", action="store_true", help="print the layers, from the bottom up")
    arguments = parser.parse_args()
    try:
        circles = sum(check_crate(crate, arguments.show) for crate in arguments.crates or workspace_crates())
    except SourceError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    return 1 if circles else 0


if __name__ == "__main__":
    sys.exit(main())
