"""Connects the servicer to gRPC: decoding, status codes and metrics, once for all calls."""

import time
from collections.abc import Callable

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from prometheus_client import Histogram

from scalebridge.fleet.fleet import Fleet
from scalebridge.fleet.refusal import Refusal
from scalebridge.rpc.generated import externalgrpc_pb2 as pb
from scalebridge.rpc.servicer import Call, Servicer

log = structlog.get_logger()

SERVICE = pb.DESCRIPTOR.services_by_name["CloudProvider"]


def cloud_provider_handler(fleet: Fleet) -> grpc.GenericRpcHandler:
    servicer = Servicer(fleet)
    calls = fleet.metrics.counter("rpc_requests", "Calls served.", "method", "code")
    durations = Histogram(
        "scalebridge_rpc_duration_seconds",
        "Time spent answering calls.",
        ["method"],
        buckets=(0.0005, 0.005, 0.025, 0.1, 0.5, 1, 2.5, 5),
        registry=fleet.metrics.registry,
    )

    def adapt(method: MethodDescriptor) -> Callable[[bytes, Call], bytes]:
        # Decoded here, as gRPC would report bytes that do not decode as our own internal error.
        decode = GetMessageClass(method.input_type).FromString
        answer: Callable[[Message, Call], Message | bytes] = getattr(servicer, method.name)
        succeeded, duration = calls.labels(method.name, "OK"), durations.labels(method.name)

        def handle(payload: bytes, call: Call) -> bytes:
            began = time.perf_counter()
            try:
                reply = answer(decode(payload), call)
                encoded = reply if isinstance(reply, bytes) else reply.SerializeToString()
                succeeded.inc()
                return encoded
            except Refusal as refusal:
                code, details = grpc.StatusCode[refusal.code.name], str(refusal)
            except DecodeError:
                code = grpc.StatusCode.INVALID_ARGUMENT
                details = f"the request is not a valid {method.input_type.name}"
            except Exception:
                log.exception("internal error", method=method.name)
                code, details = grpc.StatusCode.INTERNAL, "internal error; see scalebridge's log"
            finally:
                duration.observe(time.perf_counter() - began)
            calls.labels(method.name, code.name).inc()
            # Details travel in a header, which clients cap at 8 KiB after escaping.
            call.set_details(fleet.secrets.scrub(details).encode()[:2000].decode(errors="ignore"))
            call.set_code(code)
            return b""

        return handle

    return grpc.method_handlers_generic_handler(
        SERVICE.full_name,
        {m.name: grpc.unary_unary_rpc_method_handler(adapt(m)) for m in SERVICE.methods},
    )
