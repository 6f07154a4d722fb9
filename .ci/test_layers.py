#!/usr/bin/env python3
"""Tests layers.py on small crates, each of which is written out here as a map from file to source."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

LINT = Path(__file__).resolve().parent / "layers.py"

# Module `a` uses module `b`, so any use of `a` by `b` closes a circle.
A_USES_B = {"lib.rs": "mod a; mod b;", "a.rs": "use crate::b::B; pub struct A; pub fn make() {}"}


def lint(files: dict[str, str], *flags: str) -> subprocess.CompletedProcess[str]:
    with tempfile.TemporaryDirectory() as crate:
        for name, source in files.items():
            file = Path(crate, "src", name)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source, encoding="utf-8")
        command = [sys.executable, str(LINT), ".", *flags]
        return subprocess.run(command, cwd=crate, capture_output=True, text=True, check=False)


class LayersTest(unittest.TestCase):
    def assert_circles(self, files: dict[str, str], *circles: str) -> None:
        result = lint(files)
        found = [line.removeprefix("Circle in ") for line in result.stdout.splitlines() if line.startswith("Circle")]
        self.assertEqual((result.returncode, found, result.stderr), (1 if circles else 0, list(circles), ""))

    def test_each_way_to_name_a_sibling_closes_a_circle(self) -> None:
        for use in [
            "use crate::a::A;",
            "use super::a::A as Other;",
            "use self::super::a::A;",
            "use crate::{b::{self}, a::{make, A}};",
            "use crate::a::*;",
            "use crate as root; fn f() { root::a::make(); }",
            "fn f() { use crate::a; a::make(); }",
            "fn f() -> Vec<crate::a::A> { todo!() }",
            "fn f() { let _ = <crate::a::A as Default>::default(); }",
            "fn f<'x>(_: &'x u8) { let _ = '\"'; super::a::make(); let _ = '\"'; }",
            "#[cfg(test)] mod tests {} use crate::a::A;",
            "struct S { #[cfg(test)] count: u8, a: crate::a::A }",
            "mod inner { use super::super::a::A; }",
        ]:
            with self.subTest(use):
                self.assert_circles(A_USES_B | {"b.rs": f"pub struct B; {use}"}, "src/: a -> b -> a")

    def test_comments_strings_and_tests_are_not_uses(self) -> None:
        for text in [
            "/// See [`crate::a::A`].\nfn f() {}",
            "/* /* nested */ crate::a::A */",
            r'const TEXT: &str = "\" crate::a::A";',
            'const TEXT: &str = r#"" crate::a::A ""#;',
            "#[cfg(test)] use crate::{a::A};",
            "#[cfg(test)] #[allow(unused)] pub(crate) mod tests { fn f() { crate::a::make() } }",
            "#[cfg(test)] mod tests;",
        ]:
            with self.subTest(text):
                self.assert_circles(A_USES_B | {"b.rs": f"pub struct B; {text}", "b/tests.rs": "use crate::a::A;"})

    def test_a_reexported_name_belongs_to_the_child_that_defines_it(self) -> None:
        for reexport in ["pub use a::A;", "pub(crate) use self::a::{A};", "pub use a::*;", "use a::A;"]:
            with self.subTest(reexport):
                files = A_USES_B | {"lib.rs": f"mod a; mod b; {reexport}", "b.rs": "use crate::A; pub struct B;"}
                self.assert_circles(files, "src/: a -> b -> a")

    def test_a_parent_may_not_use_a_child_that_uses_the_parents_items(self) -> None:
        child = {"a.rs": "use super::Shared; pub fn make() {}"}
        for use in ["fn f() { a::make() }", "pub use a::make; fn f() { make() }", "pub use a::*; fn f() { make() }"]:
            with self.subTest(use):
                self.assert_circles(child | {"lib.rs": f"mod a; struct Shared; {use}"}, "src/: a -> lib.rs -> a")

    def test_a_parent_may_declare_and_reexport_a_child_that_uses_its_items(self) -> None:
        parent = "mod a; pub use a::make; struct Shared; fn f(x: X) { let a = x.make(); drop(a); }"
        self.assert_circles({"lib.rs": parent, "a.rs": "use super::Shared; pub fn make() {}"})

    def test_a_circle_is_reported_at_the_level_where_the_paths_part(self) -> None:
        files = {
            "main.rs": "mod x; mod y;",
            "x/mod.rs": "pub mod a; mod b;",
            "x/a.rs": "use super::b::B; pub struct A;",
            "x/b.rs": "use crate::{x::a::A, y::c::C}; pub struct B;",
            "y.rs": "pub mod c;",
            "y/c.rs": "use crate::x::a::A; pub struct C;",
        }
        self.assert_circles(files, "src/: x -> y -> x", "src/x/: a -> b -> a")

    def test_a_long_circle_is_shown_with_a_line_for_each_edge(self) -> None:
        files = A_USES_B | {
            "lib.rs": "mod a; mod b; mod c;",
            "b.rs": "/* one\ntwo */ pub struct B;\nuse crate::c::C;",
            "c.rs": "pub struct C;\nuse crate::a::A;",
        }
        expected = [
            "Circle in src/: a -> b -> c -> a",
            "    src/a.rs:1: crate::b::B",
            "    src/b.rs:3: crate::c::C",
            "    src/c.rs:2: crate::a::A",
        ]
        self.assertEqual(lint(files).stdout.splitlines(), expected)

    def test_layers_are_shown_from_the_bottom_up(self) -> None:
        shown = lint(A_USES_B | {"b.rs": "pub struct B;"}, "--show").stdout
        self.assertEqual(shown.splitlines(), ["src/", "  1: b, lib.rs", "  2: a"])

    def test_source_that_cannot_be_followed_is_an_error(self) -> None:
        for source, message in [
            ("use crate::a::Missing;", "src/b.rs:1: crate::a::Missing cannot be resolved"),
            ("fn f() { super::missing::g() }", "src/b.rs:1: super::missing::g cannot be resolved"),
            ("mod missing;", "src/b.rs:1: cannot find the file of module missing"),
            ('#[path = "a.rs"] mod other;', "src/b.rs:1: #[path] is not supported"),
        ]:
            with self.subTest(source):
                result = lint(A_USES_B | {"b.rs": f"pub struct B; {source}"})
                self.assertEqual(result.returncode, 2)
                self.assertIn(message, result.stderr)


if __name__ == "__main__":
    unittest.main()
