import grpc
import trustme


class Pki:
    """An authority with a certificate for the service and one for the autoscaler."""

    def __init__(self, *names):
        self.authority = trustme.CA()
        self.server = self.authority.issue_cert("127.0.0.1", *names)
        self.client = self.authority.issue_cert("autoscaler.test", common_name="the-autoscaler")

    def write_server(self, directory):
        """Return the `tls:` section of a configuration."""
        return self._write(self.server, directory, "server", "client_ca")

    def write_client(self, directory):
        """Return the TLS keys of the autoscaler's cloud config."""
        return self._write(self.client, directory, "client", "cacert")

    def secret(self, leaf):
        """The data of a Secret, laid out as cert-manager does."""
        blobs = {
            "tls.crt": leaf.cert_chain_pems[0],
            "tls.key": leaf.private_key_pem,
            "ca.crt": self.authority.cert_pem,
        }
        return {key: blob.bytes().decode() for key, blob in blobs.items()}

    def credentials(self, trusting=None):
        return grpc.ssl_channel_credentials(
            (trusting or self).authority.cert_pem.bytes(),
            self.client.private_key_pem.bytes(),
            self.client.cert_chain_pems[0].bytes(),
        )

    def _write(self, leaf, directory, stem, ca_key):
        blobs = {
            "cert": leaf.cert_chain_pems[0],
            "key": leaf.private_key_pem,
            ca_key: self.authority.cert_pem,
        }
        paths = {key: str(directory / f"{stem}-{key}.pem") for key in blobs}
        for key, blob in blobs.items():
            blob.write_to_path(paths[key])
        return paths
