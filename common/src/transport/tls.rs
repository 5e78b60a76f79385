//! Mutual TLS 1.3, in which each end proves that it holds an Ed25519 key. Whose key that is, the `greeting` says.
//!
//! The key is sent bare (RFC 7250). With no certificate there is no name to match and no date to expire.

use std::io;
use std::sync::{Arc, OnceLock};

use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, ring, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    ClientConfig, CommonState, DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use crate::access::credential::{PrivateKey, PublicKey};

/// What precedes the 32-byte seed in an Ed25519 PKCS #8 document (RFC 8410).
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
/// What precedes the 32-byte key in its public half.
const SPKI_PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 3, 0x21, 0];

/// One key's side of its handshakes.
pub(super) struct Tls {
    private: PrivateKey,
    /// Made for the first handshake, since a command on the master's machine may need none.
    sides: OnceLock<(TlsConnector, TlsAcceptor)>,
}

impl Tls {
    pub(super) fn new(private: PrivateKey) -> Self {
        Self { private, sides: OnceLock::new() }
    }

    pub(super) async fn connect(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::from(stream.peer_addr()?.ip());
        self.sides().0.connect(name, stream).await.map(Into::into)
    }

    pub(super) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        self.sides().1.accept(stream).await.map(Into::into)
    }

    fn sides(&self) -> &(TlsConnector, TlsAcceptor) {
        self.sides.get_or_init(|| {
            let (client, server) = configs(&self.private);
            (Arc::new(client).into(), Arc::new(server).into())
        })
    }
}

fn configs(private: &PrivateKey) -> (ClientConfig, ServerConfig) {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds with a C compiler alone")]
    let defaults = ring::default_provider();
    // As strong as the key. The default, P-384, would add over a millisecond to every connection.
    let provider = Arc::new(CryptoProvider { kx_groups: vec![ring::kx_group::X25519], ..defaults });
    let document = [&PKCS8_PREFIX[..], &private.0].concat();
    let key = ring::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(document)).expect("any 32 bytes are a seed");
    let public_key = key.public_key().expect("an Ed25519 key has a public half").into_owned();
    let identity = Arc::new(CertifiedKey::new(vec![public_key.to_vec().into()], key));
    let verifier = Arc::new(AnyKey(provider.signature_verification_algorithms));

    let mut client = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("ring supports TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(verifier.clone())
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(identity.clone())));
    client.resumption = rustls::client::Resumption::disabled();

    let mut server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&rustls::version::TLS13])
        .expect("ring supports TLS 1.3")
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(identity)));
    server.send_tls13_tickets = 0;
    (client, server)
}

/// The key that the peer has proved to hold.
pub(super) fn peer_key(session: &CommonState) -> Option<PublicKey> {
    session.peer_certificates()?.first()?.strip_prefix(&SPKI_PREFIX)?.try_into().ok().map(PublicKey)
}

#[derive(Debug)]
struct AnyKey(WebPkiSupportedAlgorithms);

/// rustls asks for these same methods in its two verifier traits.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            presented: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(
                message,
                &SubjectPublicKeyInfoDer::from(&**presented),
                signature,
                &self.0,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for AnyKey {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for AnyKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    signature_checks!();
}
