"""The registry of clustering methods.

`covey.cluster`, the `covey cluster` commands and the estimators take each method's parameters, defaults
and validation from here. To add a method, write a module with a function
`fit(parameters, inputs: FitInput) -> FitResult`, then add its parameters and its entry to this file.

The command line imports this module at start-up, so it must not import NumPy.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, field, fields
from typing import Any
lazy from pkgutil import resolve_name

from covey import options
from covey.errors import InputError, format_option
lazy from covey.cluster.fitting import FitInput, FitResult


@dataclass(frozen=True)
class ParameterSpec:
    """The valid values of a parameter, and its command-line help.

    `value_type` is `str` for one of `choices`, `int` for a positive integer, or `float` for a number in
    the closed interval `bounds`.
    """

    help: str
    value_type: type = str
    choices: tuple[str, ...] = ()
    bounds: tuple[float, float] = options.COSINE_BOUNDS
    metavar: str | None = None

    def validate_value(self, name: str, value: Any) -> None:
        """Raise an InputError that calls the parameter `name`, unless `value` is valid."""
        if self.value_type is int:
            options.validate_positive_integer(name, value)
        elif self.value_type is float:
            options.validate_range(name, value, self.bounds)
        else:
            options.validate_choice(name, value, self.choices)


def define_parameter(spec: ParameterSpec, default: Any = MISSING) -> Any:
    """Return a dataclass field with `spec`. A parameter with no `default` is required."""
    return field(default=default, metadata={"spec": spec})


def define_choice(choices: tuple[str, ...], help: str) -> Any:
    """Return a dataclass field that takes one of `choices`, by default the first."""
    return define_parameter(ParameterSpec(help, choices=choices), choices[0])


@dataclass(frozen=True)
class Method:
    """A registry entry.

    Parameters
    ----------
    name : str
        The name in `covey.cluster`, on the command line and in stored runs.
    parameters_type : type
        A frozen dataclass whose fields come from `define_parameter` or `define_choice`.
    fit_path : str
        The fit function as "module:function". It is imported on first use.
    help : str
        The command's help.
    example : str
        The options in the command's example.
    is_randomized : callable
        Takes a run's settings, and returns whether the fit function's result depends on the seed.
    dtype : str, default="float32"
        The type of the vectors that the fit function receives.
    normalize : bool, default=True
        Whether those vectors are scaled to unit length.
    supports_levels : bool, default=False
        Whether `covey.cluster` builds nested levels from this method when k is omitted or is a sequence.
    """

    name: str
    parameters_type: type[Any]
    fit_path: str
    help: str
    example: str
    is_randomized: Callable[[Mapping[str, Any]], bool]
    dtype: str = "float32"
    normalize: bool = True
    supports_levels: bool = False

    def parse_parameters(
        self, values: Mapping[str, Any], format_name: Callable[[str], str] = format_option
    ) -> Any:
        """Return the validated `values` as an instance of `parameters_type`. None selects the default.

        Error messages refer to each parameter as `format_name(name)`.
        """
        parameters = {parameter.name: parameter for parameter in fields(self.parameters_type)}
        values = {name: value for name, value in values.items() if value is not None}
        if unknown_names := values.keys() - parameters.keys():
            raise InputError(
                f"{self.name} has no option {min(unknown_names)}. Its options are {', '.join(parameters)}."
            )
        for name, parameter in parameters.items():
            if name in values:
                parameter.metadata["spec"].validate_value(format_name(name), values[name])
            elif parameter.default is MISSING:
                raise InputError(f"{self.name} needs {format_name(name)}. Pass a value for it.")
        return self.parameters_type(**values)

    def fit(
        self, parameters: Any, inputs: FitInput, refine: Callable[[FitResult], FitResult] | None = None
    ) -> FitResult:
        """Call the fit function, pass its result to `refine`, and then apply `max_size`. Collective."""

        def fit_unbounded() -> FitResult:
            result = resolve_name(self.fit_path)(parameters, inputs)
            return result if refine is None else refine(result)

        if getattr(parameters, "max_size", None) is None:
            return fit_unbounded()
        return resolve_name("covey.cluster.size_bounds:fit_with_size_bound")(
            fit_unbounded, parameters, inputs
        )


CLUSTER_COUNT = ParameterSpec("Number of clusters.", int, metavar="K")
MAX_SIZE = ParameterSpec("Maximum number of documents in a cluster.  [default: no bound]", int, metavar="N")
MIN_SIZE = ParameterSpec(
    "Minimum cluster size; smaller clusters go to the nearest. 1 is the textbook cut.  [default: from n and k]",
    int,
    metavar="N",
)


@dataclass(frozen=True)
class BuckshotParameters:
    k: int = define_parameter(CLUSTER_COUNT)
    preset: str = define_choice(options.PRESETS, "fast refines less than tight, and paper follows the paper.")
    linkage: str | None = define_parameter(
        ParameterSpec("Linkage for the sample.  [default: the preset's]", choices=options.LINKAGES), None
    )
    max_size: int | None = define_parameter(MAX_SIZE, None)


@dataclass(frozen=True)
class HACParameters:
    k: int = define_parameter(CLUSTER_COUNT)
    linkage: str = define_choice(options.LINKAGES, "Similarity between clusters.")
    engine: str = define_choice(
        options.ENGINES, "matrix-free needs linear memory, and supports average and single linkage."
    )
    min_size: int | None = define_parameter(MIN_SIZE, None)


@dataclass(frozen=True)
class SinglePassParameters:
    threshold: float = define_parameter(
        ParameterSpec("Minimum cosine for joining a cluster.", float, metavar="C")
    )
    order: str = define_choice(options.ORDERS, "Order of the documents.")
    fit: str = define_choice(options.FITS, "Join the first cluster that reaches the threshold, or the best.")


@dataclass(frozen=True)
class BisectingParameters:
    k: int = define_parameter(CLUSTER_COUNT)
    max_size: int | None = define_parameter(MAX_SIZE, None)


METHODS: dict[str, Method] = {
    method.name: method
    for method in (
        Method(
            name="buckshot",
            parameters_type=BuckshotParameters,
            fit_path="covey.cluster.buckshot:fit_buckshot",
            help="HAC of a sample, then assignment. The usual choice.\n\n"
            "Without -k, the run has two to four nested levels.",
            example="-k 128 --name b128",
            is_randomized=lambda settings: True,
            supports_levels=True,
        ),
        Method(
            name="hac",
            parameters_type=HACParameters,
            fit_path="covey.cluster.agglomerative:fit_hac",
            help="Exact hierarchical clustering, which keeps the whole tree.\n\n"
            "If average linkage on the matrix-free engine is interrupted, the same command resumes it. "
            "Every other run starts again.",
            example="-k 128 --name tree",
            is_randomized=lambda settings: False,
            dtype="float64",
        ),
        Method(
            name="single-pass",
            parameters_type=SinglePassParameters,
            fit_path="covey.cluster.single_pass.method:fit_single_pass",
            help="Each document joins a similar cluster or starts one.",
            example="--threshold 0.5",
            is_randomized=lambda settings: settings.get("order") == "random",
            dtype="float64",
            normalize=False,
        ),
        Method(
            name="bisecting",
            parameters_type=BisectingParameters,
            fit_path="covey.cluster.bisecting:fit_bisecting_kmeans",
            help="Bisecting spherical k-means, the baseline.",
            example="-k 128",
            is_randomized=lambda settings: True,
        ),
    )
}


def get_method(name: str) -> Method:
    """Return the registry entry with this `name`, or raise an InputError that lists the names."""
    return METHODS[options.validate_choice("method", name, list(METHODS))]


def is_randomized(method_name: str, settings: Mapping[str, Any]) -> bool:
    """Return whether `covey.cluster(collection, method_name, **settings)` depends on the seed.

    The result is False if no method has that name, as for a cut or an imported run.
    """
    if method_name not in METHODS:
        return False
    return bool(settings.get("refine")) or METHODS[method_name].is_randomized(settings)
