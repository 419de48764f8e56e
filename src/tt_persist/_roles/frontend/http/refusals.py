"""What a refusal on the HTTP port says besides its body."""

from google.rpc import code_pb2 as codes

STATUSES = {
    codes.INVALID_ARGUMENT: 400,
    codes.FAILED_PRECONDITION: 400,
    codes.UNAUTHENTICATED: 401,
    codes.PERMISSION_DENIED: 403,
    codes.NOT_FOUND: 404,
    codes.ALREADY_EXISTS: 409,
    codes.RESOURCE_EXHAUSTED: 429,
    codes.UNAVAILABLE: 503,
    codes.DEADLINE_EXCEEDED: 504,
}
HEADERS = {
    codes.UNAUTHENTICATED: {"WWW-Authenticate": "Bearer"},
    codes.RESOURCE_EXHAUSTED: {"Retry-After": "1"},
}
