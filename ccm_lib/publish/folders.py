"""Work in a staging folder, and replace earlier output only with finished output."""

import contextlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ccm_lib.publish.errors import UsageError

INVENTORY = ".ccm-files.json"
FORMAT_VERSION = 1


@contextlib.contextmanager
def staging(parent: Path) -> Iterator[Path]:
    """An empty folder that is removed afterwards. In ``parent``, so that moving out is a rename."""
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        prefix=".ccm-staging-", dir=parent, ignore_cleanup_errors=True
    ) as private:
        folder = Path(private).resolve() / "new"  # unlike its parent, it has ordinary permissions
        folder.mkdir()
        yield folder


def swap(new: Path, target: Path) -> None:
    """Put ``new``, from :func:`staging`, in the place of ``target``, all or nothing."""
    old = new.with_name(f"{new.name}-replaced")
    if target.exists():
        target.rename(old)
    try:
        new.rename(target)
    except BaseException:
        if old.exists():
            old.rename(target)
        raise


def inventory(folder: Path) -> list[str]:
    """The names of what ``ccm`` itself last put in ``folder``."""
    path = folder / INVENTORY
    if not path.is_file():
        return []
    with contextlib.suppress(ValueError, KeyError, TypeError):
        stored = json.loads(path.read_text(encoding="utf-8"))
        if stored["format_version"] == FORMAT_VERSION:
            return [entry.name for entry in folder.iterdir() if entry.name in stored["files"]]
    raise UsageError(f"{path} is damaged or from a newer ccm-lib. Choose another folder.")


def require_folder(folder: Path) -> None:
    """Refuse, before any work is done, a place that cannot take output."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file; the output needs a folder.")
    inventory(folder)


def deliver(new: Path, folder: Path) -> list[Path]:
    """Move the contents of ``new`` into ``folder``, in place of the last delivery.

    Nothing else in ``folder`` is lost: a file of the user's whose name is needed is renamed.
    Returns the new names of such files. If a move fails, ``folder`` is put back as it was.
    """
    ours = inventory(folder)
    names = sorted(entry.name for entry in new.iterdir())
    listing = json.dumps({"format_version": FORMAT_VERSION, "files": names})
    (new / INVENTORY).write_text(listing, encoding="utf-8")
    replaced = new.with_name(f"{new.name}-replaced")
    replaced.mkdir()
    theirs = [folder / name for name in names if name not in ours and (folder / name).exists()]
    kept = [_free_name(path) for path in theirs]
    moves = [
        *zip(theirs, kept, strict=True),
        *((folder / n, replaced / n) for n in [*ours, INVENTORY] if (folder / n).exists()),
        *((new / name, folder / name) for name in [INVENTORY, *names]),
    ]
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()
    shutil.rmtree(replaced, ignore_errors=True)
    return kept


def _free_name(path: Path) -> Path:
    while path.exists():
        path = path.with_name(f"{path.stem}.old{path.suffix}")
    return path
