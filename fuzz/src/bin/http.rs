//! The plaintext of one connection through the I/O trustlet, with any function and any server. The
//! value must reach neither the function nor a server that it is not for.
//!
//! The first byte picks the server. The rest is steps, each after a [`STEP`] and a letter.

#![no_main]

use std::sync::LazyLock;

use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use serde_json::json;
use wallet_fuzz::plant;
use wallet_io::{App, Destination, End, Filter, Vault};

const STEP: u8 = 0xFF;
/// Stands for the handle in what the function sends, and for the value in what the server does.
const SECRET: u8 = 0xFE;
const HANDLE: &str = "wallet-secret-00000000000000000000000000000000";
const VALUE: &str = "Zq7wKx0pLm3vTt9b";
/// The host, port and TLS. Only the first may get the value.
const SERVERS: [(&str, u16, bool); 4] = [
    ("api.test", 443, true),
    ("api.test", 443, false),
    ("api.test", 444, true),
    ("other.test", 443, true),
];

fn vault() -> Vault {
    static KEY: LazyLock<String> = LazyLock::new(|| {
        KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)
            .unwrap()
            .serialize_pem()
    });
    let grants = json!({"f": ["KEY"]});
    let file = json!({"version": 2, "authority": {"key": *KEY}, "hosts": [], "grants": grants});
    let secrets = json!([{
        "name": "KEY", "handle": HANDLE, "value": VALUE, "hosts": ["api.test:443"],
        "operations": ["header", "url", "body", "sigv4", "jwt-sign"],
    }]);
    let app = App::parse(file.to_string().as_bytes(), b"").unwrap();
    // The function's name with its padding, and a key of zeros.
    Vault::new(app, format!("{:\0<96}{secrets}", "f").as_bytes()).unwrap()
}

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let requests = [
        "GET /?k=$ HTTP/1.1\nHost: api.test\nAuthorization: Bearer $\n\n",
        "POST / HTTP/1.1\nHost: api.test\nContent-Type: application/json\nContent-Length: 46\n\n$",
        "PUT / HTTP/1.1\nHost: api.test\nExpect: 100-continue\nTransfer-Encoding: chunked\n\n^f2e\n$\n0\n\n",
        "GET / HTTP/1.1\nHost: api.test\nUpgrade: websocket\nConnection: upgrade\nKey: $\n\n",
        "HEAD / HTTP/1.0\nAuthorization: Basic YTpi\nWallet: wallet-input-0020$\n\n",
        "GET / HTTP/1.1\nHost: api.test\nX-Amz-Date: 1\nAuthorization: AWS4-HMAC-SHA256 \
         Credential=$/1/r/s3/aws4_request, SignedHeaders=host, Signature=0\n\n",
    ];
    let responses = [
        "HTTP/1.1 200 $\nEcho: $\nContent-Length: 16\n\n$",
        "HTTP/1.1 103 Wait\n\nHTTP/1.1 200 OK\nTransfer-Encoding: chunked\n\n10\n$\n^s0\nA: $\n\n",
        "HTTP/1.0 200 OK\n\n%2F\\u0041&#65;$^s$^c",
        "HTTP/1.1 101 Switching\nUpgrade: websocket\n\n^s$",
    ];
    let byte = |it| match it {
        b'^' => STEP,
        b'$' => SECRET,
        _ => it,
    };
    requests.into_iter().flat_map(move |request| {
        responses.map(|response| {
            let text = format!("\0^f{request}^s{response}").replace('\n', "\r\n");
            text.bytes().map(byte).collect()
        })
    })
}

fn has(bytes: &[u8], text: &str) -> bool {
    String::from_utf8_lossy(bytes).contains(text)
}

libfuzzer_sys::fuzz_target!(init: plant(seeds()), |input: &[u8]| {
    // The fuzzer can learn the value from comparisons, and must not spell it out itself.
    let Some((&first, steps)) = input.split_first().filter(|_| !has(input, &VALUE[..2])) else {
        return;
    };
    let server = usize::from(first) % SERVERS.len();
    let (host, port, tls) = SERVERS[server];
    let host = host.into();
    let vault = &mut vault();
    let mut filter = Filter::new(Destination { host, port, tls });
    for step in steps.split(|&it| it == STEP) {
        let Some((letter, text)) = step.split_first() else {
            continue;
        };
        let parts: Vec<_> = text.split(|&it| it == SECRET).collect();
        // Only its own server knows the value.
        let said = parts.join(if server == 0 { VALUE } else { HANDLE }.as_bytes());
        match letter {
            b'f' => filter.take_from_function(&parts.join(HANDLE.as_bytes()), vault),
            b's' => filter.take_from_server(&said, None, vault),
            b'c' => filter.take_from_server(&said, Some(End::Clean), vault),
            b'a' => filter.take_from_server(&said, Some(End::Abrupt), vault),
            _ => filter.function_pauses(vault),
        }
    }
    let out = filter.out;
    assert!(!has(&out.to_function, VALUE));
    assert!(server == 0 || !has(&out.to_server, VALUE));
});
