"""Translates the jar's exceptions, which Py4J prints with long Java stack traces, into short Python ones."""

from typing import Any, TypeVar

from py4j import java_gateway, protocol

_TRANSLATED_EXCEPTIONS = (
    "io.tensorckpt.io.FileReadException",
    "io.tensorckpt.tensor.InvalidDataException",
    "io.tensorckpt.write.ConcurrentWriteException",
)
_MAX_CAUSE_DEPTH = 20
_RESULT_TOO_LARGE_MESSAGE = (
    "the result does not fit in the driver's memory; the session is still usable. Leave out the tensors' bytes with "
    '.drop("data"), or get them with tensorckpt.to_numpy or to_state_dict'
)
_Wrapper = TypeVar("_Wrapper")


class Error(RuntimeError):
    """A checkpoint cannot be read or written as asked. The message names the file and the cause."""


def translate_errors(wrapper: _Wrapper) -> _Wrapper:
    """Makes a new reader or DataFrame, and every object derived from it, raise :class:`Error`.

    Py4J gives each result the gateway client of the object that was called, so other objects are not affected.
    """
    # Spark Connect's classes have no Java object.
    for java_object in filter(None, map(vars(wrapper).get, ("_jreader", "_jdf"))):
        java_object._gateway_client = _TranslatingClient(java_object._gateway_client)
        # Methods that were already looked up are bound to the previous client.
        java_object._methods.clear()
    return wrapper


class _TranslatingClient:
    """Delegates to a Py4J gateway client. Exceptions that are not the jar's are raised as PySpark raises them."""

    def __init__(self, delegate: Any) -> None:
        self._delegate = delegate

    def __getattr__(self, name: str) -> Any:
        return getattr(self._delegate, name)

    def send_command(self, command: str, *arguments: Any, **keywords: Any) -> Any:
        answer = self._delegate.send_command(command, *arguments, **keywords)
        is_exception = isinstance(answer, str) and answer.startswith(protocol.ERROR + protocol.REFERENCE_TYPE)
        if not (is_exception and command.startswith(protocol.CALL_COMMAND_NAME)):
            return answer
        _, target_id, method_name, _ = command.split("\n", 3)
        try:
            return java_gateway.get_return_value(answer, self._delegate, target_id, method_name)
        except Exception as error:
            is_raw = isinstance(error, protocol.Py4JJavaError)
            if (
                message := _find_error_message(getattr(error, "java_exception" if is_raw else "_origin", None))
            ) is None:
                raise
        raise Error(message)


def _find_error_message(failure: Any) -> str | None:
    for _ in range(_MAX_CAUSE_DEPTH):
        if failure is None:
            break
        class_name, _, message = failure.toString().partition(": ")
        if class_name in _TRANSLATED_EXCEPTIONS:
            return str(message)
        if "spark.driver.maxResultSize" in message:
            return f"{_RESULT_TOO_LARGE_MESSAGE} ({message.splitlines()[0]})"
        failure = failure.getCause()
    return None
