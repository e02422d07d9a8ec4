"""The arithmetic of `crypto.subtle`. scripts/web/subtle.js checks usages and parameters first.

Nothing is kept between requests: each brings its key, as raw bytes, SPKI or PKCS #8.
"""

import base64
import hashlib
from collections.abc import Callable
from typing import Any, Literal

from cryptography.exceptions import InvalidSignature, InvalidTag, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, keywrap, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa, utils, x25519
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from cryptography.hazmat.primitives.padding import PKCS7
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from msgspec import Struct

MAX_RSA_BITS = 8192
MAX_GENERATED_RSA_BITS = 4096
MAX_PBKDF2_ROUNDS = 5_000_000  # iterations, times the blocks of output
MAX_DERIVED_BYTES = 1 << 20
MAX_KEY_BYTES = 16 << 10

_HASHES: dict[str, Callable[[], hashes.HashAlgorithm]] = {
    "SHA-1": hashes.SHA1,
    "SHA-256": hashes.SHA256,
    "SHA-384": hashes.SHA384,
    "SHA-512": hashes.SHA512,
}
_CURVES = {"P-256": ec.SECP256R1(), "P-384": ec.SECP384R1(), "P-521": ec.SECP521R1()}
# The public and the private class of each algorithm whose keys are 32 plain bytes.
_OCTET_KEYS: dict[str, tuple[Any, Any]] = {
    "Ed25519": (ed25519.Ed25519PublicKey, ed25519.Ed25519PrivateKey),
    "X25519": (x25519.X25519PublicKey, x25519.X25519PrivateKey),
}
_RSA_MEMBERS = {"d": "d", "p": "p", "q": "q", "dp": "dmp1", "dq": "dmq1", "qi": "iqmp"}


class Request(Struct, rename="camel"):
    """One operation, with the members of its algorithm under the standard's names."""

    action: Literal[
        "generate", "import", "export", "sign", "verify", "encrypt", "decrypt", "derive"
    ]
    name: str
    key: bytes = b""
    private: bool = False
    data: bytes = b""
    signature: bytes = b""
    format: str = ""
    jwk: dict[str, str] = {}
    hash: str = "SHA-256"
    named_curve: str = ""
    modulus_length: int = 0
    public_exponent: bytes = b""
    salt_length: int = 0
    label: bytes = b""
    iv: bytes = b""
    additional_data: bytes = b""
    tag_length: int = 128
    salt: bytes = b""
    info: bytes = b""
    iterations: int = 0
    size: int = 0  # of the derived bytes

    def __repr__(self) -> str:
        return f"Request({self.action})"  # the rest is secret

    @property
    def is_slow(self) -> bool:
        """Whether it may take seconds."""
        if self.action == "generate":
            return self.name.startswith("RSA")
        return self.name == "PBKDF2"


class _Refusal(Exception):
    """A failure whose message holds nothing secret."""


def perform(request: Request) -> dict[str, object]:
    """Returns `{"value": …}`, or the name and message of a DOMException."""
    try:
        return {"value": _ACTIONS[request.action](request)}
    except _Refusal as refusal:
        message = str(refusal)
    except (
        ValueError, TypeError, LookupError, ArithmeticError, AttributeError,
        InvalidTag, UnsupportedAlgorithm, keywrap.InvalidUnwrap,
    ):  # fmt: skip
        # The library's own message could quote the key, or tell one bad padding from another.
        message = _describe_failure(request)
    name = "DataError" if request.action == "import" else "OperationError"
    return {"name": name, "message": message}


def _describe_failure(request: Request) -> str:
    if request.action == "import":
        kind = f"{request.name} {request.named_curve}".strip()
        return f'The data is not a valid {kind} key in the format "{request.format}".'
    if request.action == "decrypt":
        return f"{request.name} could not decrypt: the key, a parameter or the data is wrong."
    return f"{request.name} could not {request.action}: a parameter or the data does not fit."


# Keys.


def _load(request: Request) -> Any:
    if len(request.key) > MAX_KEY_BYTES:
        raise _Refusal(f"A key may have at most {MAX_KEY_BYTES:,} bytes.")
    key: Any
    if request.private:
        # The full check tests the primes, which takes 50 times as long as a signature.
        key = serialization.load_der_private_key(
            request.key, None, unsafe_skip_rsa_key_validation=True
        )
    else:
        key = serialization.load_der_public_key(request.key)
    _check_key(request, key)
    return key


def _check_key(request: Request, key: Any) -> None:
    public = key.public_key() if request.private else key
    if request.name.startswith("RSA"):
        if not isinstance(public, rsa.RSAPublicKey):
            raise ValueError
        _check_rsa_size(public.public_numbers())
        if request.private:
            _check_rsa_numbers(key.private_numbers())
    elif request.name in _OCTET_KEYS:
        if not isinstance(public, _OCTET_KEYS[request.name][0]):
            raise ValueError
    elif public.curve.name != _CURVES[request.named_curve].name:
        raise ValueError


def _check_rsa_size(numbers: rsa.RSAPublicNumbers) -> None:
    if numbers.n.bit_length() > MAX_RSA_BITS or numbers.e.bit_length() > 64:
        raise _Refusal(
            f"An RSA key may have at most {MAX_RSA_BITS:,} bits, and its public exponent 64."
        )


def _check_rsa_numbers(numbers: rsa.RSAPrivateNumbers) -> None:
    """Checks everything about a private key except that its factors are prime."""
    p, q, public = numbers.p, numbers.q, numbers.public_numbers
    if not (2 < p < public.n and 2 < q < public.n and max(numbers.d, numbers.iqmp) < public.n):
        raise ValueError
    if p * q != public.n or public.n % 2 == 0 or numbers.iqmp * q % p != 1:
        raise ValueError
    for prime, exponent in ((p, numbers.dmp1), (q, numbers.dmq1)):
        if exponent != numbers.d % (prime - 1) or exponent * public.e % (prime - 1) != 1:
            raise ValueError


def _describe_key(key: Any, private: bool) -> dict[str, object]:
    """Returns what the guest keeps of a key."""
    public = key.public_key() if private else key
    if private:
        der = key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, serialization.NoEncryption())
    else:
        der = key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
    if not isinstance(public, rsa.RSAPublicKey):
        return {"key": der}
    exponent = _to_bytes(public.public_numbers().e)
    return {"key": der, "modulusLength": public.key_size, "publicExponent": exponent}


def _generate(request: Request) -> list[dict[str, object]]:
    key: Any
    if request.name in _OCTET_KEYS:
        key = _OCTET_KEYS[request.name][1].generate()
    elif request.named_curve:
        key = ec.generate_private_key(_CURVES[request.named_curve])
    else:
        if not 1024 <= request.modulus_length <= MAX_GENERATED_RSA_BITS:
            raise _Refusal(
                f"modulusLength must be from 1,024 to {MAX_GENERATED_RSA_BITS:,}, "
                f"and is {request.modulus_length:,}."
            )
        exponent = int.from_bytes(request.public_exponent)
        if exponent not in (3, 65537):
            raise _Refusal("publicExponent must be 65537 or 3.")
        key = rsa.generate_private_key(exponent, request.modulus_length)
    return [_describe_key(key.public_key(), False), _describe_key(key, True)]


def _import(request: Request) -> dict[str, object]:
    if request.format in ("spki", "pkcs8"):
        return _describe_key(_load(request), request.private)
    if request.format == "jwk":
        key = _from_jwk(request)
    elif request.name in _OCTET_KEYS:
        key = _OCTET_KEYS[request.name][0].from_public_bytes(request.key)
    else:
        curve = _CURVES[request.named_curve]
        key = ec.EllipticCurvePublicKey.from_encoded_point(curve, request.key)
    return _describe_key(key, request.private)


def _from_jwk(request: Request) -> Any:
    def member(name: str) -> bytes:
        if len(request.jwk[name]) > MAX_KEY_BYTES:
            raise ValueError
        return base64.urlsafe_b64decode(request.jwk[name] + "==")

    def number(name: str) -> int:
        return int.from_bytes(member(name))

    if request.name in _OCTET_KEYS:
        public_class, private_class = _OCTET_KEYS[request.name]
        if not request.private:
            return public_class.from_public_bytes(member("x"))
        key = private_class.from_private_bytes(member("d"))
        if key.public_key().public_bytes_raw() != member("x"):
            raise ValueError
        return key
    if request.named_curve:
        point = ec.EllipticCurvePublicNumbers(
            number("x"), number("y"), _CURVES[request.named_curve]
        )
        if not request.private:
            return point.public_key()
        return ec.EllipticCurvePrivateNumbers(number("d"), point).private_key()
    public = rsa.RSAPublicNumbers(number("e"), number("n"))
    _check_rsa_size(public)
    if not request.private:
        return public.public_key()
    members = {field: number(name) for name, field in _RSA_MEMBERS.items()}
    numbers = rsa.RSAPrivateNumbers(**members, public_numbers=public)
    _check_rsa_numbers(numbers)
    return numbers.private_key(unsafe_skip_rsa_key_validation=True)


def _export(request: Request) -> bytes | dict[str, str]:
    key = _load(request)
    if request.format == "jwk":
        members = _jwk_members(request, key)
        return {
            name: base64.urlsafe_b64encode(value).decode().rstrip("=")
            for name, value in members.items()
        }
    if request.name in _OCTET_KEYS:
        return bytes(key.public_bytes_raw())
    return bytes(key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint))


def _jwk_members(request: Request, key: Any) -> dict[str, bytes]:
    public = key.public_key() if request.private else key
    if request.name in _OCTET_KEYS:
        secret = {"d": key.private_bytes_raw()} if request.private else {}
        return {"x": public.public_bytes_raw()} | secret
    numbers = public.public_numbers()
    if request.named_curve:
        members = {"x": numbers.x, "y": numbers.y}
        if request.private:
            members["d"] = key.private_numbers().private_value
        return {name: value.to_bytes(_field_size(key)) for name, value in members.items()}
    members = {"n": numbers.n, "e": numbers.e}
    if request.private:
        private = key.private_numbers()
        members |= {name: getattr(private, field) for name, field in _RSA_MEMBERS.items()}
    return {name: _to_bytes(value) for name, value in members.items()}


def _to_bytes(number: int) -> bytes:
    return number.to_bytes((number.bit_length() + 7) // 8)


def _field_size(key: Any) -> int:
    return int(key.curve.key_size + 7) // 8


# Signatures.


def _signature_scheme(request: Request) -> tuple[object, ...]:
    """Returns the arguments that follow the data in the library's `sign` and `verify`."""
    digest = _HASHES[request.hash]()
    match request.name:
        case "RSASSA-PKCS1-v1_5":
            return padding.PKCS1v15(), digest
        case "RSA-PSS":
            if request.salt_length > MAX_RSA_BITS // 8:
                raise _Refusal("saltLength is too large for the key.")
            return padding.PSS(padding.MGF1(digest), request.salt_length), digest
        case "ECDSA":
            return (ec.ECDSA(digest),)
    return ()


def _sign(request: Request) -> bytes:
    key = _load(request)
    signature: bytes = key.sign(request.data, *_signature_scheme(request))
    if request.name != "ECDSA":
        return signature
    halves = utils.decode_dss_signature(signature)
    return b"".join(half.to_bytes(_field_size(key)) for half in halves)


def _verify(request: Request) -> bool:
    key = _load(request)
    signature = request.signature
    if request.name == "ECDSA":
        size = _field_size(key)
        if len(signature) != 2 * size:
            return False
        r, s = int.from_bytes(signature[:size]), int.from_bytes(signature[size:])
        signature = utils.encode_dss_signature(r, s)
    try:
        key.verify(signature, request.data, *_signature_scheme(request))
    except InvalidSignature:
        return False
    return True


# Encryption.


def _oaep(request: Request) -> padding.OAEP:
    digest = _HASHES[request.hash]()
    return padding.OAEP(padding.MGF1(digest), digest, request.label or None)


def _encrypt(request: Request) -> bytes:
    if request.name == "RSA-OAEP":
        return bytes(_load(request).encrypt(request.data, _oaep(request)))
    if request.name == "AES-KW":
        return keywrap.aes_key_wrap(request.key, request.data)
    aes = algorithms.AES(request.key)
    if request.name == "AES-CBC":
        padded = _process(PKCS7(128).padder(), request.data)
        return _process(Cipher(aes, modes.CBC(request.iv)).encryptor(), padded)
    encryptor = Cipher(aes, modes.GCM(request.iv)).encryptor()
    encryptor.authenticate_additional_data(request.additional_data)
    encrypted = _process(encryptor, request.data)
    return encrypted + encryptor.tag[: request.tag_length // 8]


def _decrypt(request: Request) -> bytes:
    if request.name == "RSA-OAEP":
        return bytes(_load(request).decrypt(request.data, _oaep(request)))
    if request.name == "AES-KW":
        return keywrap.aes_key_unwrap(request.key, request.data)
    aes = algorithms.AES(request.key)
    if request.name == "AES-CBC":
        padded = _process(Cipher(aes, modes.CBC(request.iv)).decryptor(), request.data)
        return _process(PKCS7(128).unpadder(), padded)
    tag_size = request.tag_length // 8
    mode = modes.GCM(request.iv, request.data[-tag_size:], min_tag_length=tag_size)
    decryptor = Cipher(aes, mode).decryptor()
    decryptor.authenticate_additional_data(request.additional_data)
    return _process(decryptor, request.data[:-tag_size])


def _process(context: Any, data: bytes) -> bytes:
    return bytes(context.update(data) + context.finalize())


# Derivation.


def _derive(request: Request) -> bytes:
    if request.private:
        peer = serialization.load_der_public_key(request.data)
        scheme = (ec.ECDH(),) if request.named_curve else ()
        return bytes(_load(request).exchange(*scheme, peer))
    if request.size > MAX_DERIVED_BYTES:
        raise _Refusal(f"At most {MAX_DERIVED_BYTES:,} bytes can be derived.")
    if request.size == 0:
        return b""
    digest = _HASHES[request.hash]()
    if request.name == "HKDF":
        return HKDF(digest, request.size, request.salt, request.info).derive(request.key)
    blocks = -(-request.size // digest.digest_size)
    allowed = MAX_PBKDF2_ROUNDS // blocks
    if not 1 <= request.iterations <= allowed:
        raise _Refusal(
            f"PBKDF2 takes from 1 to {allowed:,} iterations for this length, "
            f"and got {request.iterations:,}."
        )
    if len(request.salt) > MAX_KEY_BYTES:  # it is hashed again for each block
        raise _Refusal(f"A salt may have at most {MAX_KEY_BYTES:,} bytes.")
    # hashlib's lets other threads run meanwhile.
    return hashlib.pbkdf2_hmac(
        digest.name, request.key, request.salt, request.iterations, request.size
    )


_ACTIONS: dict[str, Callable[[Request], object]] = {
    "generate": _generate,
    "import": _import,
    "export": _export,
    "sign": _sign,
    "verify": _verify,
    "encrypt": _encrypt,
    "decrypt": _decrypt,
    "derive": _derive,
}
