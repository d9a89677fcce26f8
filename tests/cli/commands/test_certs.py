"""`shoal certs`, and what a node says of certificates that will not do."""

import stat
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from tests.e2e.certificates import CLIENT, PEM, SERVER, authority, mount, node


def certs(shoal, *flags):
    result = shoal.run("certs", *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout


def refusal(shoal, *words):
    result = shoal.run(*words)
    assert result.returncode == 1
    return result.stderr


def load(path):
    return x509.load_pem_x509_certificate(path.read_bytes())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def extension(certificate, kind):
    return certificate.extensions.get_extension_for_class(kind).value


def days_left(certificate):
    return round((certificate.not_valid_after_utc - datetime.now(UTC)) / timedelta(days=1))


def test_one_command_makes_a_ca_and_a_node(shoal, tmp_path):
    out = tmp_path / "new" / "certs"
    assert "--tls-dir" in certs(shoal, "--out", out)
    assert sorted(contents(out)) == ["ca.crt", "ca.key", "tls.crt", "tls.key"]
    for key in out.glob("*.key"):
        assert stat.S_IMODE(key.stat().st_mode) == 0o600
    ca, own = load(out / "ca.crt"), load(out / "tls.crt")
    own.verify_directly_issued_by(ca)
    assert list(extension(own, x509.SubjectAlternativeName)) == [x509.DNSName("shoal")]
    assert list(extension(own, x509.ExtendedKeyUsage)) == [SERVER, CLIENT]
    assert not extension(own, x509.BasicConstraints).ca
    assert (days_left(own), days_left(ca)) == (730, 3653)

    before = contents(out)
    assert "exists already" in refusal(shoal, "certs", "--out", out)
    assert contents(out) == before


def test_more_nodes_and_renewal(shoal, tmp_path):
    ca, other, box = tmp_path / "ca", tmp_path / "other", tmp_path / "box"
    certs(shoal, "--out", ca)
    certs(shoal, "--out", other)
    certs(shoal, "--out", box, "--ca", ca, "--days", 5, "--tls-name", "lab.test")
    before = contents(box)
    assert sorted(before) == ["ca.crt", "tls.crt", "tls.key"]
    assert before["tls.key"] != (ca / "tls.key").read_bytes()
    shoal.worker("--tls-dir", box, "--tls-name", "lab.test").wait_for_log("warn.* expires on")

    assert "no ca.key" in refusal(shoal, "certs", "--out", box, "--renew")
    assert "not issued by" in refusal(shoal, "certs", "--out", box, "--renew", "--ca", other)
    assert contents(box) == before

    assert "lab.test" in certs(shoal, "--out", box, "--renew", "--ca", ca, "--days", 9000)
    assert [name for name, data in contents(box).items() if data != before[name]] == ["tls.crt"]
    renewed = load(box / "tls.crt")
    renewed.verify_directly_issued_by(load(ca / "ca.crt"))
    assert renewed.not_valid_after_utc == load(ca / "ca.crt").not_valid_after_utc


def test_bad_flags_write_nothing(shoal, tmp_path):
    out = tmp_path / "certs"
    assert "--out" in refusal(shoal, "certs")
    assert "not a DNS name" in refusal(shoal, "certs", "--out", out, "--tls-name", "a,IP:10.0.0.1")
    assert "no ca.key" in refusal(shoal, "certs", "--out", out, "--ca", tmp_path)
    assert not out.exists()


CA = authority()
GOOD = node(CA)
LOCKED = GOOD.key.private_bytes(
    PEM, serialization.PrivateFormat.PKCS8, serialization.BestAvailableEncryption(b"word")
)
BAD_FILES = {
    "tls.key: No such file": {"ca.crt": CA.pem, "tls.crt": GOOD.pem},
    "ca.crt holds no certificate": {**GOOD.files(), "ca.crt": b""},
    "tls.crt holds a damaged certificate": {**GOOD.files(), "tls.crt": GOOD.pem[:300]},
    "tls.key holds no private key": {**GOOD.files(), "tls.key": GOOD.pem},
    "tls.key needs a passphrase": {**GOOD.files(), "tls.key": LOCKED},
    "tls.key is not the key of": {**GOOD.files(), "tls.crt": node(CA).pem},
    "tls.crt expired on": node(CA, days=(-3, -1)).files(),
    "tls.crt is not valid until": node(CA, days=(1, 3)).files(),
    "does not lead to a valid root CA": {**GOOD.files(), "ca.crt": authority("Another").pem},
    '"client auth"': node(CA, usages=[SERVER]).files(),
    "it has 'web.test', which --tls-name": node(CA, "web.test").files(),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_node_does_not_start_with_bad_files(shoal, tmp_path, cause):
    folder = mount(tmp_path / "tls", BAD_FILES[cause])
    assert cause in refusal(shoal, "worker", "--listen", "127.0.0.1:0", "--tls-dir", folder)
