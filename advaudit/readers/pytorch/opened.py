"""A module that is ready to run on a known input shape, whatever it computes."""

from dataclasses import dataclass

from advaudit.core.aliases import Shape
from advaudit.readers.hints import Hints, output_note
from advaudit.readers.pytorch.outputs import choose_output
from advaudit.readers.pytorch.portable import PortableModule
from advaudit.readers.pytorch.runtime import ModuleRuntime
from advaudit.readers.pytorch.shape import ExampleBatch, find_example
from advaudit.readers.pytorch.source import LoadedModule, working_copy


@dataclass(frozen=True, eq=False)
class OpenedModule:
    """What every structure reader starts from."""

    source: LoadedModule
    runtime: ModuleRuntime
    example: ExampleBatch
    hints: Hints

    def notes(self, input_shape: Shape) -> list[str]:
        """Sentences for the report on how the module is run."""
        notes = [] if self.runtime.output is None else [output_note(self.runtime.output)]
        training = any(getattr(layer, "training", False) for layer in self.source.module.modules())
        if training and self.source.example is None:
            notes.append("The module was in training mode; it is audited as it behaves after eval().")
        if self.example.assumed:
            notes.append(f"The model does not record its input shape, so {input_shape} is assumed.")
        return notes


def open_module(source: LoadedModule, sample_shape: Shape | None, hints: Hints) -> OpenedModule:
    """Copy the module, and find a batch that it takes."""
    module = working_copy(source)
    example = find_example(source, module, sample_shape)
    portable = PortableModule.of(source.name, module, source.saved)
    batch = example.batch
    result = module(batch.clone()) if example.result is None else example.result
    output = choose_output(source.name, result, hints)
    runtime = ModuleRuntime(source.name, portable, tuple(batch.shape), batch.dtype, output=output)
    return OpenedModule(source, runtime, example, hints)
