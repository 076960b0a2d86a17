from pathlib import Path

import nbformat


def test_the_notebooks_are_copied_and_a_changed_one_is_kept(cli):
    cli("notebooks", "work/books")
    changed, removed, untouched = sorted(Path("work/books").iterdir())
    changed.write_text("My own work")
    removed.unlink()

    said = cli("notebooks", "work/books").stdout

    assert changed.read_text() == "My own work"
    assert f"Kept {changed}" in said
    assert f"{untouched} is up to date" in said
    nbformat.validate(nbformat.read(removed, 4))
    assert "is a file" in cli("notebooks", changed, status=2).stderr
