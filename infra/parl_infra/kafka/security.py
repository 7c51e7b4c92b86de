"""TLS and SASL: the clients' options, and a diagnosis when a broker refuses a connection."""

import asyncio
import ssl
from contextlib import closing
from typing import Any

from aiokafka.conn import create_conn
from aiokafka.errors import (
    IllegalSaslStateError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)
from aiokafka.protocol.metadata import MetadataRequest

from parl_infra.kafka.clients import connecting
from parl_schemas.errors import ConfigError
from parl_schemas.settings import Settings

_PROBE_S = 2
_TLS = ("kafka_ca_file", "kafka_cert_file", "kafka_key_file")
_SASL = ("kafka_username", "kafka_password")


def client_options(settings: Settings) -> dict[str, Any]:
    """The security settings, as aiokafka's keywords."""
    protocol = settings.kafka_security_protocol
    tls, sasl = protocol.endswith("SSL"), protocol.startswith("SASL")
    # Refuse unused settings, or the user would believe that the connection is secured.
    for key in (() if tls else _TLS) + (() if sasl else _SASL):
        if getattr(settings, key) is not None:
            raise ConfigError(
                f"{settings.where(key)} has no effect with kafka_security_protocol {protocol}; "
                f"set that to {'SASL_SSL' if sasl or key in _SASL else 'SSL or SASL_SSL'}"
            )
    options: dict[str, Any] = {"security_protocol": protocol}
    if tls:
        options["ssl_context"] = _context(settings)
    if sasl:
        if settings.kafka_username is None or settings.kafka_password is None:
            raise ConfigError(f"{protocol} needs PARL_KAFKA_USERNAME and PARL_KAFKA_PASSWORD")
        options["sasl_mechanism"] = settings.kafka_sasl_mechanism
        options["sasl_plain_username"] = settings.kafka_username.rstrip("\r\n")
        options["sasl_plain_password"] = settings.kafka_password.get_secret_value().rstrip("\r\n")
    return options


def _context(settings: Settings) -> ssl.SSLContext:
    key = "kafka_ca_file"
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        key = "kafka_cert_file"
        if settings.kafka_cert_file is not None:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file, "")
        elif settings.kafka_key_file is not None:
            raise ConfigError("kafka_key_file needs kafka_cert_file")
    except OSError as error:
        wanted = "a certificate" if key == "kafka_ca_file" else "a certificate and its plain key"
        cause = f"expected {wanted} in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        where = f"{settings.where(key)}: can't use {getattr(settings, key)}"
        raise ConfigError(f"{where}: {cause}") from None
    return context


async def refusal(broker: str, options: dict[str, Any]) -> str | None:
    """Connects once more to learn why the broker refuses, since aiokafka only logs the cause."""
    host, _, port = broker.rpartition(":")
    protocol = options["security_protocol"]

    async def probe() -> None:
        with closing(await create_conn(host.strip("[]"), int(port), **options)) as connection:
            await connection.send(MetadataRequest([]))

    try:
        async with asyncio.timeout(_PROBE_S):
            await connecting(probe())
    except ssl.SSLCertVerificationError as error:
        return f"its certificate is not trusted ({error.verify_message}); check PARL_KAFKA_CA_FILE"
    except SaslAuthenticationFailed:
        return "it refused the login; check PARL_KAFKA_USERNAME and PARL_KAFKA_PASSWORD"
    except UnsupportedSaslMechanismError:
        return f"it does not offer {options['sasl_mechanism']}; check PARL_KAFKA_SASL_MECHANISM"
    except (IllegalSaslStateError, KafkaError, ssl.SSLError, ConnectionResetError):
        also = ", and PARL_KAFKA_CERT_FILE if it asks for one" if protocol.endswith("SSL") else ""
        return f"it hung up on a {protocol} client; check PARL_KAFKA_SECURITY_PROTOCOL{also}"
    except OSError:
        pass
    return None
