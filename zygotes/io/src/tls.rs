//! The two ends of TLS: a server for the function, under the app's authority, and a client for the
//! real one.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use rcgen::{CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose};
use rcgen::{Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group::{SECP256R1, X25519};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SigningKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig};
use serde::Deserialize;

pub const HTTP_1: &[u8] = b"http/1.1";
/// The subject of the authority's certificate, as `_provider/io_function.py` makes it.
const AUTHORITY_NAME: &str = "Wallet I/O trustlet";
/// How many hosts' certificates are kept.
const MAX_LEAVES: usize = 256;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Deserialize)]
pub struct Authority {
    key: String,
}

pub struct Tls {
    /// For the function's side.
    provider: Arc<CryptoProvider>,
    client: Arc<ClientConfig>,
    issuer: Issuer<'static, KeyPair>,
    /// One key for every host, as rcgen and as rustls want it.
    leaf_key: (KeyPair, Arc<dyn SigningKey>),
    servers: BTreeMap<String, Arc<ServerConfig>>,
}

fn named(name: &str) -> DistinguishedName {
    let mut named = DistinguishedName::new();
    named.push(DnType::CommonName, name);
    named
}

#[allow(
    deprecated,
    reason = "it lacks post-quantum key exchange, but needs no C++ or CMake"
)]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

impl Tls {
    /// It trusts the PEM `roots` beside Mozilla's, and makes the certificates for `hosts` now.
    pub fn new(authority: &Authority, roots: &[u8], hosts: &[String]) -> Result<Self> {
        let mut store = RootCertStore::empty();
        for root in CertificateDer::pem_slice_iter(roots) {
            store.add(root?)?;
        }
        store.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        let mut client = ClientConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store)
            .with_no_client_auth();
        client.resumption = Resumption::disabled();

        let key = PrivatePkcs8KeyDer::from_pem_slice(authority.key.as_bytes())?;
        let key = KeyPair::from_pkcs8_der_and_sign_algo(&key, &PKCS_ECDSA_P256_SHA256)?;
        let mut issuer = CertificateParams::default();
        issuer.distinguished_name = named(AUTHORITY_NAME);
        // It only names the key (RFC 5280, section 4.2.1.2).
        let identifier = digest(&SHA1_FOR_LEGACY_USE_ONLY, key.public_key_raw());
        issuer.key_identifier_method = KeyIdMethod::PreSpecified(identifier.as_ref().into());

        let leaf_key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let der = PrivatePkcs8KeyDer::from(leaf_key.serialize_der());
        // By default the function would have to start again with P-384, at many times the cost.
        // Only the monitor carries this side's records, and they hold no secret's value.
        let provider = Arc::new(CryptoProvider {
            kx_groups: vec![X25519, SECP256R1],
            ..provider()
        });
        let mut tls = Self {
            leaf_key: (
                leaf_key,
                provider.key_provider.load_private_key(der.into())?,
            ),
            provider,
            client: Arc::new(client),
            issuer: Issuer::new(issuer, key),
            servers: BTreeMap::new(),
        };
        for host in hosts.iter().take(MAX_LEAVES) {
            tls.server(host)?;
        }
        Ok(tls)
    }

    /// A connection that sends no data until the server has proved to be `host`.
    pub fn connect(&self, host: &str, offers_http: bool) -> Result<ClientConnection> {
        let name = ServerName::try_from(host)?.to_owned();
        let protocols = Vec::from_iter(offers_http.then(|| HTTP_1.into()));
        let config = self.client.clone();
        Ok(ClientConnection::new_with_alpn(config, name, protocols)?)
    }

    /// What stands in for `host` towards the function.
    pub fn server(&mut self, host: &str) -> Result<Arc<ServerConfig>> {
        if let Some(known) = self.servers.get(host) {
            return Ok(known.clone());
        }
        let mut leaf = CertificateParams::new([host.to_owned()])?;
        leaf.distinguished_name = named("Wallet");
        leaf.use_authority_key_identifier_extension = true;
        leaf.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        leaf.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let (key, signer) = &self.leaf_key;
        let chain = vec![leaf.signed_by(key, &self.issuer)?.into()];
        let certified = SingleCertAndKey::from(CertifiedKey::new(chain, signer.clone()));
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(certified));
        config.alpn_protocols = vec![HTTP_1.into()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        let config = Arc::new(config);
        if self.servers.len() < MAX_LEAVES {
            self.servers.insert(host.into(), config.clone());
        }
        Ok(config)
    }
}
