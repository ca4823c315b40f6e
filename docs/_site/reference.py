"""Writes the API reference, as reStructuredText, from the package's ``__all__`` lists, signatures and docstrings.

Sphinx's autodoc would parse docstrings as markup. Ours are plain text with ``code`` in double backticks.
"""

import ast
import importlib
import inspect
import pkgutil
import re
import textwrap

import ndtensor

# Each family of the top level, and the files that define it.
FAMILIES = {
    "Creating tensors": "tensor convert creation exchange",
    "Dtypes": "dtypes data_types",
    "Devices, threads and memory": "devices operands _registry blocks chunking memory info",
    "Compiling, mapping and control flow": "jit fuse vmap control_flow",
    "Gradients": "grad_mode _transforms ipython",
    "Files": "serialization",
    "Arithmetic and elementary functions": "arithmetic transcendental miscellaneous",
    "Comparisons and logic": "logic",
    "Shapes and views": "views manipulation rearranging padding",
    "Indexing, searching and sorting": "gather searching sort sets",
    "Reductions and statistics": "standard scans statistics quantiles",
    "Skipping NaN": "nan",
    "Products": "products contractions einsum",
    "Sampled functions": "calculus convolve interpolation polynomials",
}
OTHERS = "Constants and other names"
ROOTS = ("ndtensor", "ndtensor.torch")  # these have public names that `import *` leaves out

INTRODUCTION = """
Every public name, with its signature and docstring. ``ndtensor`` follows the Array API standard, and NumPy where the
standard is silent. ``ndtensor.torch`` and the methods of ``Tensor`` follow PyTorch.
"""


def escaped(text):
    """One line of markup that shows ``text`` as it is, with code where it has double backticks."""
    parts = re.split(r"``(\S|\S.*?\S)``", " ".join(text.split()))
    plain = [re.sub(r"([^\w\s]|_)", r"\\\1", part) for part in parts]
    return "".join(rf"\ ``{part}``\ " if i % 2 else plain[i] for i, part in enumerate(parts))


def prose(docstring):
    """The paragraphs, lists and indented examples of a docstring."""
    blocks = []
    for block in re.split(r"\n\s*\n", inspect.cleandoc(docstring or "")):
        if block.startswith((" ", ">>>")):
            blocks.append(directive("code-block", "python", textwrap.dedent(block)))
        elif block.startswith("- "):
            blocks += [f"- {escaped(item)}" for item in re.split(r"^- ", block, flags=re.MULTILINE)[1:]]
        elif block:
            blocks.append(escaped(re.sub("::$", ":", block)))
    return joined(*blocks)


def joined(*blocks):
    return "\n\n".join(filter(None, blocks))


def directive(name, argument, *blocks):
    return joined(f".. {name}:: {argument}", textwrap.indent(joined(*blocks), "   "))


def heading(title, line):
    return f"{title}\n{line * len(title)}"


def contents(pages):
    return ".. toctree::\n   :hidden:\n\n" + "".join(f"   {page}\n" for page in pages)


class Spelled(str):
    """A default value, as a user would write it."""

    __repr__ = str.__str__


def spelled(value):
    if value is inspect.Parameter.empty:
        return value
    if value is None or isinstance(value, int | float | str | tuple):
        return Spelled(repr(value))
    name = getattr(value, "__name__", None) or getattr(value, "name", None)
    return Spelled(name if isinstance(name, str) and not name.startswith(("_", "<")) else "...")


def signature(function, bound=False):
    """The parameters and defaults. Annotations are left to editors, since they name internal aliases."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a class whose constructor is built in
        return ""
    if bound and parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    shown = [p.replace(annotation=p.empty, default=spelled(p.default)) for p in parameters]
    return str(inspect.Signature([p for p in shown if not p.name.startswith("_")]))


def is_ours(thing):
    return thing.__module__.partition(".")[0] == "ndtensor"


def public(module):
    """A module's public members by name, other than modules."""
    names = set(getattr(module, "__all__", ()))
    if module.__name__ in ROOTS:
        names |= {name for name in dir(module) if not name.startswith("_")}
    members = {name: getattr(module, name) for name in sorted(names, key=lambda name: (name.lower(), name))}
    return {name: member for name, member in members.items() if not inspect.ismodule(member)}


def children(module):
    names = [found.name for found in pkgutil.iter_modules(getattr(module, "__path__", []))]
    return [importlib.import_module(f"{module.__name__}.{name}") for name in names if not name.startswith("_")]


def descendants(module):
    """A module and those below it, with all that is PyTorch's last."""
    found = [module, *(below for child in children(module) for below in descendants(child))]
    return sorted(found, key=lambda each: each.__name__.startswith("ndtensor.torch"))


def families(members):
    """The top level's members by family, going by the file that ``ndtensor/__init__.py`` takes each from."""
    titles = {file: title for title, files in FAMILIES.items() for file in files.split()}
    imports = [node for node in ast.parse(inspect.getsource(ndtensor)).body if isinstance(node, ast.ImportFrom)]
    files = {name.asname or name.name: node.module.rpartition(".")[2] for node in imports for name in node.names}
    grouped = {title: {} for title in (*FAMILIES, OTHERS)}
    for name, member in members.items():
        is_dtype = member is ndtensor.dtype or isinstance(member, ndtensor.dtype)
        grouped["Dtypes" if is_dtype else titles.get(files.get(name), OTHERS)][name] = member
    return grouped


def section(title, prefix, entries):
    """Entries under a row of links to them."""
    links = " ".join(f":py:obj:`~{prefix}.{name}`" for name in entries)
    return joined(
        title and heading(title, "-"),
        directive("container", "names", links) if len(entries) > 5 else "",
        *entries.values(),
    )


def member_entry(name, member):
    """A method or an attribute, as its class holds it."""
    if isinstance(member, staticmethod | classmethod):
        arguments = signature(member.__func__, bound=isinstance(member, classmethod))
        return directive("py:method", f"{name}{arguments}\n   :{type(member).__name__}:", prose(member.__doc__))
    if inspect.isroutine(member) and callable(member):
        return directive("py:method", name + signature(member, bound=True), prose(member.__doc__))
    return directive("py:attribute", name, prose(member.__doc__) if isinstance(member, property) else "")


class Reference:
    """The pages. What has several public paths is described at the first, and the others link to it."""

    def __init__(self):
        self.homes = {}
        for module in descendants(ndtensor):
            for name, member in public(module).items():
                self.homes.setdefault(id(member), f"{module.__name__}.{name}")
        self.modules = [module for module in descendants(ndtensor) if self.has_page(module)]

    def has_page(self, module):
        """False for PyTorch's inner modules, such as ``nn.modules.linear``, which only repeat names."""
        path = module.__name__
        return path.count(".") < 3 or any(home.startswith(f"{path}.") for home in self.homes.values())

    def pages(self):
        """Each page's text by its name."""
        pages = {module.__name__: self.module_page(module) for module in self.modules}
        return {**pages, "Tensor": self.tensor_page(), "index": self.index_page()}

    def index_page(self):
        documents = {module.__name__: module for module in self.modules} | {"Tensor": ndtensor.Tensor}
        order = ["ndtensor", "Tensor", *(module.__name__ for module in self.modules[1:])]
        summaries = {name: re.split(r"(?<=\.)\s", documents[name].__doc__)[0] for name in order}
        return joined(
            heading("Reference", "="),
            prose(INTRODUCTION),
            *(f":doc:`{name}`\n   {escaped(summary)}" for name, summary in summaries.items()),
            contents(name for name in order if name.count(".") < 2),
        )

    def module_page(self, module):
        path = module.__name__
        groups = families(public(module)) if module is ndtensor else {"": public(module)}
        inner = [] if module is ndtensor else children(module)
        below = [child.__name__ for child in inner if self.has_page(child)]
        repeats = [f"``{child.__name__}``" for child in inner if not self.has_page(child)]
        return joined(
            heading(path, "="),
            directive("py:module", path),
            prose(module.__doc__),
            below and "Modules: " + ", ".join(f":doc:`{name}`" for name in below) + ".",
            repeats and f"As in PyTorch, some of these names are also in {', '.join(repeats)}.",
            *(
                section(title, path, {name: self.entry(path, name, member) for name, member in group.items()})
                for title, group in groups.items()
                if group
            ),
            below and contents(f"{name.rpartition('.')[2]} <{name}>" for name in below),
        )

    def entry(self, path, name, member):
        if not (inspect.isclass(member) or inspect.isroutine(member)):
            return directive("py:data", name, self.value(member))
        kind = "py:class" if inspect.isclass(member) else "py:function"
        if not is_ours(member):
            return directive(kind, name, f"The same as ``{member.__module__}.{member.__name__}``.")
        head = name + signature(member)
        if self.homes[id(member)] != f"{path}.{name}":
            return directive(kind, head, f"The same as :py:obj:`{self.homes[id(member)]}`.")
        if member is ndtensor.Tensor:
            return directive(kind, head, prose(member.__doc__), "See :doc:`its attributes and methods <Tensor>`.")
        return directive(kind, head, prose(member.__doc__), *(self.body(member) if inspect.isclass(member) else ()))

    @staticmethod
    def value(member):
        if isinstance(member, ndtensor.dtype):
            return f"``numpy.dtype({member.name!r})``"
        if member is None or isinstance(member, int | float | str):
            return f"``{member!r}``"
        return prose(type(member).__doc__) if is_ours(type(member)) else ""

    def body(self, cls):
        """A class's public bases, and the members that it does not get from them."""
        bases = [base for base in cls.__mro__[1:] if id(base) in self.homes]
        own = [base for base in cls.__mro__ if is_ours(base) and not any(base in b.__mro__ for b in bases)]
        members = {}
        for base in reversed(own):
            members |= dict.fromkeys(inspect.get_annotations(base)) | dict(vars(base))
        return [
            bases and f"A subclass of :py:class:`~{self.homes[id(bases[0])]}`.",
            *(member_entry(name, member) for name, member in sorted(members.items()) if not name.startswith("_")),
        ]

    @staticmethod
    def tensor_page():
        groups = {"Attributes": {}, "Methods": {}, "In-place methods": {}}
        protocols = []
        for name in dir(ndtensor.empty(0)):
            member = inspect.getattr_static(ndtensor.Tensor, name)
            if name.startswith("__") and (inspect.isfunction(member) or isinstance(member, property)):
                protocols.append(f"``{name}``")
            elif not name.startswith("_"):
                title = "In-place methods" if name.endswith("_") else "Methods" if callable(member) else "Attributes"
                groups[title][name] = member_entry(f"Tensor.{name}", member)
        return joined(
            heading("Tensor", "="),
            directive("py:currentmodule", "ndtensor"),
            prose(ndtensor.Tensor.__doc__),
            "In the descriptions, ``x`` is the tensor itself.",
            *(section(title, "ndtensor.Tensor", entries) for title, entries in groups.items()),
            heading("Operators and protocols", "-"),
            ", ".join(protocols),
        )
