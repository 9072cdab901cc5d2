"""The flags that say how texts become records, for `extract` and `eval`, and the pipeline that they give."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from ferrule.cli.common import SCHEMA_HELP, declare_model_or_url, engine_settings, positive, read_schema
from ferrule.cli.flags import add_flag
from ferrule.core.errors import StartupError
from ferrule.core.settings import (
    DEFAULT_ENCODER,
    DEFAULT_MODEL,
    DEFAULT_SCHEMA_VIEW,
    SCHEMA_VIEWS,
    USUAL_CONCURRENCY,
    Settings,
)

if TYPE_CHECKING:
    from ferrule.admission.chat import Message
    from ferrule.core.types import Json
    from ferrule.extraction.evaluation.precision.check import Check
    from ferrule.extraction.examples import Example
    from ferrule.extraction.models.backend import Backend
    from ferrule.extraction.models.encoders import Encoders
    from ferrule.extraction.models.remote_tuned import RemoteTuned
    from ferrule.extraction.on_pages import Extract
    from ferrule.extraction.pipeline import Pipeline
    from ferrule.readers.options import ReadOptions
    from ferrule.serving.service import Service

# Only the instructions and the fixed examples come again, and a larger cache would fill with rows that do not.
_PREFIX_BYTES, _PREFIX_BYTES_WITH_EXAMPLES = 64 << 20, 512 << 20
_USUAL_CONTEXT = 32_768
AT_ONCE_FOR_ENCODERS = 64  # which are so quick that fewer rows would leave them waiting


def declare_setup(parser: argparse.ArgumentParser) -> None:
    add = (group := parser.add_argument_group("task")).add_argument
    declare_schema(group, is_required=False)
    add("--examples", metavar="FILE", help="texts with their right records, to learn from")
    add("--tuned", metavar="DIR", help="a folder that `ferrule tune` has written")
    add("--instructions", metavar="TEXT", help="what to tell the model, instead of the default")
    add("--show-schema", choices=SCHEMA_VIEWS, default=DEFAULT_SCHEMA_VIEW, help="to the model (default %(default)s)")
    declare_locale(add)
    add("--max-tokens", type=positive, metavar="N", help="a longer answer fails its row (default 1024)")
    add("--thinking", choices=("on", "off"), help="for a model that can think before it answers (default: its own)")
    add_flag(group, Settings, "show_pages")
    declare_encoder(add)
    declare_model_or_url(parser)


def declare_schema(group: argparse._ActionsContainer, is_required: bool) -> None:
    add = group.add_mutually_exclusive_group(required=is_required).add_argument
    add("--schema", help=SCHEMA_HELP if is_required else f"{SCHEMA_HELP}; --tuned has its own")
    add("--fields", metavar="LIST", help='in place of a schema, such as "customer, order?, total: amount, tags: [a|b]"')


def schema_in(options: argparse.Namespace) -> object:
    """None if neither flag is given."""
    from ferrule.extraction.short_schema import schema_of_fields

    if options.fields is not None:
        return schema_of_fields(options.fields)
    return read_schema(options.schema) if options.schema else None


def declare_locale(add: Callable[..., object]) -> None:
    add("--locale", metavar="NAME", help="such as en-GB; settles dates and amounts like 01/02/2024 and 1.250")


def declare_encoder(add: Callable[..., object]) -> None:
    add(
        "--encoder",
        metavar="MODEL",
        help=f"embeds texts, to choose labels and find quotes; may be none (default {DEFAULT_ENCODER})",
    )


def notify(notice: str) -> None:
    print(notice, file=sys.stderr)


def check_for_mistakes(schema: Json) -> None:
    from ferrule.constraints.schema.mistakes import mistakes_in_words, refuse_if_idle

    refuse_if_idle("schema", {"": schema})
    for warning in mistakes_in_words(schema):
        notify(f"Warning. {warning}")


@dataclass(frozen=True)
class Opened:
    extract: Extract
    identity: Json  # what a job that is resumed must share with it
    is_calibrated: bool
    check: Check | None
    at_once: int = USUAL_CONCURRENCY


class Setup:
    """Making one reads the schema and the examples, and loads no model."""

    def __init__(
        self, options: argparse.Namespace, reading: ReadOptions, schema: object = None, precision: float | None = None
    ) -> None:
        """`schema` stands in for a --schema that is left out. A `precision` keeps some examples to check on."""
        from ferrule.extraction.evaluation.precision.sampling import split
        from ferrule.extraction.examples import read_examples
        from ferrule.extraction.folder import read_tuned
        from ferrule.extraction.task import Task
        from ferrule.readers.options import ReadOptions

        self._options, self._precision = options, precision
        self.tuned = read_tuned(options.tuned).at(precision) if options.tuned else None
        self.given_schema = schema if (own := schema_in(options)) is None else own
        self._served = self._find_served() if options.url else None
        tuned = self._served or self.tuned
        if not tuned and self.given_schema is None:
            raise StartupError("There is no schema; give --schema, --fields or --tuned.")
        self.shown_pages: int = Settings(show_pages=options.show_pages or 0).show_pages
        if self.shown_pages and (self._served or getattr(options, "teacher", None)):
            raise StartupError("A teacher and a server's tuned model are sent only text; leave out --show-pages.")
        self._thinking = None if options.thinking is None else options.thinking == "on"
        if tuned and self._thinking:
            raise StartupError("A tuned model answers without thinking; leave out --thinking.")
        make_task = tuned.task if tuned else Task
        self.task = make_task(self.given_schema, options.instructions, options.show_schema, options.locale)
        check_for_mistakes(self.task.schema)
        self.examples = None
        if options.examples:
            if tuned:
                raise StartupError("Examples cannot be shown to a tuned model; tune it on them instead.")
            alike = ReadOptions(
                columns=reading.columns, encoding=reading.encoding, recognised_pages=reading.recognised_pages
            )
            self.examples = read_examples(options.examples, self.task.record, alike)
            for notice in self.examples.notices:
                notify(notice)
        self._split = split([self.examples] if self.examples else [], precision)

    @property
    def taught(self) -> list[Example]:
        return self._split.taught

    @property
    def check(self) -> Check | None:
        """That of a tuned folder."""
        return self.tuned.manifest.fitted.check if self.tuned else None

    def with_tuned(self, folder: Path) -> Setup:
        """With this folder in place of the prompt, which was the teacher's."""
        from ferrule.extraction.folder import read_tuned

        setup = copy(self)
        setup.tuned, setup._thinking = read_tuned(folder), None
        setup.task = setup.tuned.task(self.given_schema, locale=self._options.locale)
        return setup

    def _find_served(self) -> RemoteTuned | None:
        """The server's model, if it is a tuned one."""
        from ferrule.client.remote import Remote
        from ferrule.extraction.models.remote_tuned import RemoteTuned

        options = self._options
        try:
            served = RemoteTuned.of(Remote(options.url, options.api_key).choose_model(options.model))
        except StartupError:
            if self.tuned or self.given_schema is None:
                raise
            return None  # it is reported when the server is needed
        if self.tuned and not (served and served.digest == self.tuned.digest):
            raise StartupError(
                f"The model at {options.url} is not {options.tuned}; start it with `ferrule serve --tuned`, "
                "or leave out --url."
            )
        if served and (options.examples or options.encoder):
            raise served.refusal("examples" if options.examples else "encoder", "cannot change a tuned model")
        return served

    def files(self, texts: str) -> list[os.stat_result]:
        """All that a job on these texts reads, which nothing that it writes may replace."""
        options, schema = self._options, self.given_schema
        module = sys.modules.get(schema.__module__) if isinstance(schema, type) else None
        names = [texts, options.examples, options.schema, (options.schema or "").rpartition(":")[0]]
        names += [getattr(module, "__file__", None), *(Path(options.tuned).rglob("*") if options.tuned else ())]
        return [os.stat(0 if name == "-" else name) for name in names if name and (name == "-" or os.path.exists(name))]

    def messages(self, text: str) -> list[Message]:
        """Those that the model gets, if it is asked."""
        from ferrule.extraction.pipeline import Fitted
        from ferrule.extraction.training.prompting import plain_generator, taught

        if self._served and not self.tuned:
            raise StartupError("A tuned model's prompt is in its folder; give that with --tuned.")
        examples, context = self._split.taught, self._options.max_model_len or _USUAL_CONTEXT
        names = [name for name in self.task.record.fields if not examples or name not in examples[0].unknown]
        fitted = (
            self.tuned.manifest.fitted
            if self.tuned
            else Fitted(components=taught(self.task, names, examples, context, self._encoders()))
        )
        return (fitted.generator or plain_generator(self.task)).messages(text)

    async def open(
        self, stack: AsyncExitStack, *, has_details: bool = False, trial: str = "", usual_model: str | None = None
    ) -> Opened:
        """Vets the schema. A server is also asked any `trial` text. `usual_model` stands in for --model."""
        from ferrule.core.params import SamplingParams
        from ferrule.extraction.models.local import LocalBackend
        from ferrule.library.runtime import Runtime

        options, settings = self._options, engine_settings(self._options)
        if options.url:
            stack.callback((encoders := self._encoders()).close)
            return await self._open_remote(
                stack, partial(self._pipeline, encoders=encoders, has_details=has_details), trial
            )
        if self.tuned:
            settings = self.tuned.engine_settings(
                settings | {"model": options.model}, options.encoder or DEFAULT_ENCODER
            )
        model = settings.pop("model", options.model or usual_model or DEFAULT_MODEL)
        settings["show_pages"] = self.shown_pages
        settings["prefix_cache_bytes"] = _PREFIX_BYTES_WITH_EXAMPLES if self.examples else _PREFIX_BYTES
        stack.callback((runtime := Runtime(model, settings)).close)
        stack.callback((encoders := self._encoders(runtime.service)).close)
        if self.tuned:
            await runtime.run(self.tuned.check(runtime.service, encoders))
        params, adapter = SamplingParams(max_tokens=options.max_tokens), self.tuned.adapter if self.tuned else None
        backend = LocalBackend(runtime, params, adapter, self._thinking)
        pipeline = await runtime.run(self._pipeline(backend, encoders, has_details))
        if self.tuned and not options.model:
            model = self.tuned.manifest.base_model  # a job must resume wherever the folder has moved
        return self._opened(lambda text: runtime.run(pipeline.extract(text)), model, pipeline)

    async def _open_remote(
        self, stack: AsyncExitStack, pipeline_over: Callable[[Backend], Awaitable[Pipeline]], trial: str
    ) -> Opened:
        from ferrule.client.remote import Remote
        from ferrule.extraction.models.remote import RemoteBackend

        options = self._options
        remote = Remote(options.url, options.api_key)
        stack.push_async_callback(remote.close)
        if served := self._served:
            identity = {"model": served.name, "tuned_model": served.digest}
            extract = partial(served.extract, remote, self.task, options.max_tokens)
            if self._precision and not self.tuned:
                raise StartupError("The bound of a tuned model is in its folder; give that too, with --tuned.")
            return Opened(extract, identity, served.is_calibrated, self.check)
        backend = RemoteBackend(remote, options.model, options.max_tokens, self._thinking)
        pipeline = await pipeline_over(backend)
        if trial and (generator := pipeline.fitted.generator):
            await backend.try_out(generator.question(trial, pipeline.task.record))
        return self._opened(pipeline.extract, backend.model, pipeline)

    def _encoders(self, service: Service | None = None) -> Encoders:
        from ferrule.extraction.models.encoders import Encoders

        return Encoders(self._options.encoder or DEFAULT_ENCODER, self._options, service)

    async def _pipeline(self, backend: Backend, encoders: Encoders, has_details: bool) -> Pipeline:
        from ferrule.extraction.training.fitting import fit

        if self.tuned:
            return await self.tuned.pipeline(self.task, backend, encoders, has_details)
        pipeline = await fit(self.task, self._split.taught, backend, encoders, notify, has_details)
        for component in pipeline.fitted.trained:
            notify(f"{component.encoder} fills {', '.join(component.fields)}.")
        return await pipeline.checked(self._split)

    def _opened(self, extract: Extract, model: str, pipeline: Pipeline) -> Opened:
        parts = {
            "model": model,
            "prompt": [self._options.instructions, self._options.show_schema],
            "thinking": self._thinking,
            "locale": self.task.locale,
            "count_of_shown_pages": self.shown_pages or None,
            "file_of_examples": self.examples.digest if self.examples else None,
            "tuned_model": self.tuned.digest if self.tuned else None,
            "encoder": self._options.encoder or DEFAULT_ENCODER,
        }
        identity = {name: part for name, part in parts.items() if part is not None}
        fitted = pipeline.fitted
        at_once = USUAL_CONCURRENCY if fitted.generator else AT_ONCE_FOR_ENCODERS
        return Opened(extract, identity, fitted.calibration is not None, fitted.check, at_once)
