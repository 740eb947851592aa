"""The script that runs a program inside bubblewrap. Journeyman itself only reads this file."""

import ast
import linecache
import sys
import traceback
import types
import warnings
from pathlib import Path


def _pictures(folder: Path) -> dict[Path, int]:
    found = (path for kind in ("png", "jpg", "jpeg") for path in folder.rglob(f"*.{kind}"))
    return {path: path.lstat().st_mtime_ns for path in found}


def _main() -> None:
    code, folder = sys.stdin.read(), Path.cwd()
    before = _pictures(folder)
    linecache.cache["main.py"] = len(code), None, code.splitlines(keepends=True), "main.py"
    warnings.filterwarnings("ignore", ".*non-interactive")  # plt.show()
    sys.path.append(str(folder))
    program = sys.modules["__main__"] = types.ModuleType("__main__")
    try:
        tree = compile(code, "main.py", "exec", ast.PyCF_ONLY_AST)
        assert isinstance(tree, ast.Module)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, "main.py", "exec"), vars(program))
        if isinstance(last, ast.Expr):
            value = eval(compile(ast.Expression(last.value), "main.py", "eval"), vars(program))
            if value is not None:
                print(value)
    except Exception as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        traceback.print_exception(error.with_traceback(frames))
        sys.exit(1)
    if (pyplot := sys.modules.get("matplotlib.pyplot")) and _pictures(folder) == before:
        count = 1
        for number in pyplot.get_fignums():
            while (path := folder / f"figure-{count}.png").exists():
                count += 1
            pyplot.figure(number).savefig(path, bbox_inches="tight")


if __name__ == "__main__":
    _main()
