"""Running a user's encoder: its mode, the inputs in a batch, and the embeddings in its output."""

import copy
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager, nullcontext
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

from torchknn._core.inputs import as_numbers
from torchknn._util.errors import Argument, InputError, InputTypeError

from .loaders import described, is_pair

_LABEL_KEYS = ("labels", "label", "targets", "target", "y")
_EMBEDDING_KEYS = ("sentence_embedding", "image_embeds", "text_embeds")
_WRAPPERS = (nn.DataParallel, nn.parallel.DistributedDataParallel)


class Encoder:
    """A module, one of its methods, or any other function from a batch's inputs to embeddings."""

    def __init__(
        self,
        function: Callable[..., Any],
        prepare_batch: Callable[[Any], Any] | None,
        output_transform: Callable[[Any], Any] | None,
    ) -> None:
        hooks = {"prepare_batch": prepare_batch, "output_transform": output_transform}
        for name, given in {"encoder": function, **hooks}.items():
            if not callable(given) and (given is not None or name == "encoder"):
                raise InputTypeError(Argument(name), f" must be a module or a function; got {given!r:.80}")
        self._function, self._prepare, self._transform = function, prepare_batch, output_transform
        self._module = _module_of(function)
        self._untried = True
        tensors = () if self._module is None else chain(self._module.parameters(), self._module.buffers())
        self.device = next((tensor.device for tensor in tensors if not tensor.is_meta), None)
        parameters = _parameters(function)
        self._named = {each.name: each.default is each.empty for each in parameters if _is_named(each)}
        """Whether each of the encoder's named arguments is required."""
        self._open = any(each.kind == each.VAR_KEYWORD for each in parameters)

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Eval mode, without gradients. Each submodule gets its mode back, and torch its random state."""
        roots = [module for module in (self._module, _module_of(self._transform)) if module is not None]
        modes = [(module, module.training) for root in roots for module in root.modules()]
        try:
            for root in roots:
                root.eval()
            with torch.no_grad(), torch.random.fork_rng(devices=[]):  # starting a DataLoader draws a number
                yield
        finally:
            for module, training in modes:  # parents first; `train` may do more, as when it unmerges a LoRA
                if module.training != training:
                    module.train(training)

    def embed(self, name: str, batch: Any) -> tuple[Tensor, Any]:
        """The checked embeddings of a batch of the loader `name`, a row for each sample, and its labels."""
        inputs, labels = self._split(name, batch)
        inputs = inputs if self.device is None else _moved(inputs, self.device)
        output = self._run(inputs)
        embeddings = _embeddings_in(output, inputs) if self._transform is None else self._transform(output)
        if embeddings is None and self._transform is None:
            found = f"the keys {list(output.keys())}" if hasattr(output, "keys") else "no plain embeddings"
            raise InputTypeError(
                Argument("encoder"),
                f" returned a {type(output).__name__} with {found}; pass ",
                Argument("output_transform"),
                ", a function from that to a tensor with a row for each input",
            )
        values = as_numbers(f"the encoder's output for a batch of {name}", embeddings)
        if not values.ndim or 0 in values.shape[1:]:
            culprit = Argument("encoder" if self._transform is None else "output_transform")
            raise InputError(culprit, f" must return a row for each input; got shape {tuple(values.shape)}")
        return values[..., None].flatten(1), labels

    def _run(self, inputs: Any) -> Any:
        keywords, first, self._untried = self._keywords(inputs), self._untried, False
        try:  # the watch is global, so it is kept to the first batch
            with _refusing_training_mode() if first and self._module is None else nullcontext():
                return self._function(inputs) if keywords is None else self._function(**keywords)
        except (TypeError, AttributeError, KeyError) as error:
            if first:
                given = f"the keywords {list(keywords)}" if keywords else f"one {type(inputs).__name__}"
                error.add_note(f"probe called the encoder with {given}; prepare_batch can change that")
            raise

    def _split(self, name: str, batch: Any) -> tuple[Any, Any]:
        if self._prepare is not None:
            if is_pair(batch := self._prepare(batch)):
                return batch
            needed = f" must return (inputs, labels); got {described(batch)}"
            raise InputTypeError(Argument("prepare_batch"), needed)
        if is_pair(batch):
            return batch
        keys = [key for key in _LABEL_KEYS if key in batch] if isinstance(batch, Mapping) else []
        if len(keys) == 1:
            inputs = {key: value for key, value in batch.items() if key != keys[0]}
            named = [key for key in inputs if key in self._named]
            if len(inputs) == 1 and not named and (self._named or not self._open):
                return next(iter(inputs.values())), batch[keys[0]]
            if named and len(self._named) == 1 and not self._open:
                inputs = {named[0]: inputs[named[0]]}
            return inputs, batch[keys[0]]
        raise InputTypeError(
            Argument(name),
            f" gave {described(batch)}, so which are the labels is in doubt; pass ",
            Argument("prepare_batch"),
            ", a function from a batch to (inputs, labels)",
        )

    def _keywords(self, inputs: Any) -> dict[str, Any] | None:
        """A mapping as keyword arguments, if its keys name all that the encoder needs."""
        if not isinstance(inputs, Mapping):
            return None
        if any(required and name not in inputs for name, required in self._named.items()):
            return None
        if self._open:
            return dict(inputs)
        named = {key: value for key, value in inputs.items() if key in self._named}
        return None if not named or (len(self._named) == 1 and len(inputs) > 1) else named


def _module_of(function: Any) -> nn.Module | None:
    """The module that this is, or is a method of."""
    owner = function if isinstance(function, nn.Module) else getattr(function, "__self__", None)
    return owner if isinstance(owner, nn.Module) else None


def _parameters(function: Any) -> list[inspect.Parameter]:
    """Those of a function, or of the module inside any wrappers for compiling or parallelism."""
    while isinstance(function, _WRAPPERS) or hasattr(function, "_orig_mod"):
        function = function.module if isinstance(function, _WRAPPERS) else function._orig_mod
    try:
        signature = inspect.signature(function.forward if isinstance(function, nn.Module) else function)
    except (TypeError, ValueError):  # built-in and scripted functions have no signature
        return []
    return list(signature.parameters.values())


def _is_named(parameter: inspect.Parameter) -> bool:
    return parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _moved(inputs: Any, device: torch.device) -> Any:
    """Inputs on `device`, in containers of the same kinds. The caller's are not changed."""
    if hasattr(inputs, "to"):  # a tokenizer's output, or a graph, moves in place
        return (inputs if isinstance(inputs, Tensor) else copy.copy(inputs)).to(device)
    if isinstance(inputs, MutableMapping):
        moved = copy.copy(inputs)
        moved.update({key: _moved(value, device) for key, value in inputs.items()})
        return moved
    if isinstance(inputs, list | tuple):
        return getattr(inputs, "_make", type(inputs))([_moved(value, device) for value in inputs])
    return inputs


def _embeddings_in(output: Any, inputs: Any) -> Any:
    """The output itself, or what a Hugging Face model's output offers as embeddings; None if in doubt."""
    if hasattr(output, "shape") or (isinstance(output, list) and all(type(row) is list for row in output)):
        return output

    def part(key: str) -> Any:
        return output.get(key) if isinstance(output, Mapping) else getattr(output, key, None)

    if offered := [part(key) for key in _EMBEDDING_KEYS if part(key) is not None]:
        return offered[0] if len(offered) == 1 else None
    tokens, pooled = part("last_hidden_state"), part("pooler_output")
    mask = inputs.get("attention_mask") if isinstance(inputs, Mapping) else None
    if tokens is None or tokens.ndim != 3:
        return tokens if pooled is None else pooled
    if mask is None:
        return tokens.mean(1) if pooled is None else pooled
    if mask.shape != tokens.shape[:2]:
        return None
    # A text model's `pooler_output` is a head for another task, and often untrained.
    real = mask.to(tokens.device).bool()[..., None]
    total = tokens.masked_fill(~real, 0).sum(1, dtype=torch.promote_types(tokens.dtype, torch.float32))
    return total / real.sum(1).clamp(min=1)


@contextmanager
def _refusing_training_mode() -> Iterator[None]:
    """Stop a function before it runs a module whose training mode would change embeddings or statistics."""
    thread = threading.get_ident()
    seen: set[nn.Module] = set()

    def check(called: nn.Module, _: Any) -> None:
        if torch.compiler.is_compiling() or threading.get_ident() != thread or called in seen:
            return
        seen.update(called.modules())
        for module in called.modules():
            if module.training and _heeds_mode(type(module)):
                raise InputError(
                    Argument("encoder"),
                    f" is a function that runs a {type(module).__name__} in training mode; "
                    "call eval() first, or pass the module itself, with ",
                    Argument("output_transform"),
                    " to pick the embeddings from its output",
                )

    with register_module_forward_pre_hook(check):
        yield


def _heeds_mode(kind: type) -> bool:
    """Whether a module's own methods read `training`, as those of batch norm and every dropout do."""
    bases = [base for base in kind.__mro__ if base is not nn.Module]
    methods = (
        inspect.unwrap(value) for base in bases for value in vars(base).values() if inspect.isfunction(value)
    )
    return any("training" in method.__code__.co_names for method in methods if inspect.isfunction(method))
