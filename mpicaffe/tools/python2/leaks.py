"""In Python 2, the variable of a list comprehension kept its last value afterwards."""

import ast
from collections.abc import Iterator

from mpicaffe.tools.python2.module import Module

_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def port_leaks(module: Module) -> None:
    """`for x in xs` becomes `for each_x in xs if [x := each_x]`, which sets the outer variable."""
    for target in dict.fromkeys(target for _, target in leaks(module)):
        clause, each = module.parents[target], f"each_{target.id}"
        depth = sum(isinstance(node, _COMPREHENSIONS) for node in module.ancestors(target))
        is_allowed = depth == 1 and not isinstance(module.scope(target), ast.ClassDef)
        if isinstance(clause, ast.comprehension) and is_allowed and each not in module.own_names:
            module.replace(target, each)
            start, end = module.span(clause.iter)
            for _ in range(module.content.count(b"(", module.span(target)[1], start)):
                end = module.content.index(b")", end) + 1  # the brackets around the iterable
            module.replace_span(end, end, f" if [{target.id} := {each}]")


def leaks(module: Module) -> Iterator[tuple[ast.Name, ast.Name]]:
    """Each use of a name that a list comprehension was the last to set, and its target there."""
    for use in module.find(ast.Name):
        if not isinstance(use.ctx, ast.Load):
            continue
        owners = {b: _owner(module, b) for b in module.bindings(use) if isinstance(b, ast.Name)}
        if not any(owners.values()) or {*owners.values()} & {*module.ancestors(use)}:
            continue
        earlier = {
            target: end
            for target, owner in owners.items()
            if owner is None or isinstance(owner, ast.ListComp)
            if (end := _set_at(module, target)) < module.span(use)[0]
        }
        if earlier and owners[last := max(earlier, key=earlier.__getitem__)]:
            yield use, last


def _owner(module: Module, target: ast.Name) -> ast.AST | None:
    """The comprehension whose variable this is."""
    holder = next(n for n in module.ancestors(target) if not isinstance(n, ast.Tuple | ast.List))
    return module.parents[holder] if isinstance(holder, ast.comprehension) else None


def _set_at(module: Module, target: ast.Name) -> int:
    """An assignment sets its target only after it has computed the value."""
    parent = module.parents[target]
    return module.span(parent if isinstance(parent, ast.Assign) else target)[1]
