"""The manual's snippets and links."""

import re
import unittest

from harness import SOURCE

PAGES = [*SOURCE.glob("*.md"), *SOURCE.glob("docs/*.md")]
GUIDES = ["first-read", "frameworks", "weights", "cluster", "new-hardware"]
PROGRAMS = [
    *SOURCE.glob("apps/*.c*"),
    *SOURCE.glob("python/examples/*.py"),
    SOURCE / "test/suite/manual.cpp",
]


def squeezed(text):
    return " ".join(text.split())


class ManualTest(unittest.TestCase):
    def test_each_snippet_is_from_a_program_that_the_tests_run(self):
        programs = [squeezed(program.read_text()) for program in PROGRAMS]
        snippets = [
            snippet
            for page in PAGES
            for snippet in re.findall(r"```(?:c|cpp|python)\n(.*?)```", page.read_text(), re.S)
        ]
        self.assertTrue(snippets)
        for snippet in snippets:
            self.assertTrue(any(squeezed(snippet) in program for program in programs), snippet)

    def test_each_guide_begins_with_a_whole_program_that_a_test_names(self):
        tests = "".join(file.read_text() for file in SOURCE.glob("test/*/test_*.py"))
        for guide in GUIDES:
            with self.subTest(guide=guide):
                opening, block, _ = (SOURCE / f"docs/{guide}.md").read_text().split("```", 2)
                program = SOURCE / "docs" / re.findall(r"\]\(([^)]*)\)", opening)[-1]
                self.assertEqual(block.partition("\n")[2], program.read_text())
                self.assertIn(program.name, tests)

    def test_the_readme_leads_to_each_page(self):
        readme = (SOURCE / "README.md").read_text()
        for page in SOURCE.glob("docs/*.md"):
            self.assertIn(f"](docs/{page.name})", readme)

    def test_each_link_leads_somewhere(self):
        for page in PAGES:
            for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
                with self.subTest(page=page.name, file=file, anchor=anchor):
                    text = (page.parent / file if file else page).read_text()
                    headings = [
                        re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
                        for heading in re.findall(r"(?m)^#+ (.*)", text)
                    ]
                    self.assertIn(anchor, ["", *headings])


if __name__ == "__main__":
    unittest.main()
