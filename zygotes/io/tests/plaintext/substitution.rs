//! Where a secret goes, how it is spelt there, and where it never goes.

use super::*;

const ODD: &str = "p\"a\\s&s <é>/+";

fn authorised() -> String {
    get("/", &format!("Authorization: Bearer {KEY}\r\n"))
}

#[test]
fn a_value_is_spelt_for_its_place() {
    let mut wire = Wire::new(&[secret(ODD, SENDING)]);
    let encoded = "p%22a%5Cs%26s%20%3C%C3%A9%3E%2F%2B";
    let basic = |password| BASE64_STANDARD.encode(format!("me:{password}"));
    let headers = |it| format!("X-Key: a{it}b\r\nAuthorization: Basic {}\r\n", basic(it));
    assert_eq!(
        wire.send(get(&format!("/{KEY}?k={KEY}"), &headers(KEY))),
        get(
            &format!("/{encoded}?k={encoded}"),
            &(headers(ODD) + "Accept-Encoding: identity\r\n")
        )
    );
    for (kind, spelt) in [
        ("application/x-www-form-urlencoded", encoded),
        ("Application/JSON; charset=utf-8", r#"p\"a\\s&s <é>/+"#),
        ("text/xml", r"p&#34;a\s&#38;s &#60;é&#62;/+"),
        ("text/plain", ODD),
    ] {
        let sent = (wire.again()).send(post(&format!("Content-Type: {kind}\r\n"), KEY));
        assert!(sent.ends_with(&format!("\r\n\r\n{spelt}")), "{sent}");
        assert!(sent.contains(&format!("Content-Length: {}\r\n", spelt.len())));
    }
}

#[test]
fn a_value_is_not_searched_for_handles() {
    let mut wire = Wire::new(&[secret(&handle(1), SENDING), secret(VALUE, SENDING)]);
    assert!(wire.send(authorised()).contains(&handle(1)));
}

#[test]
fn only_its_hosts_get_a_secret_and_only_over_tls() {
    let mut wire = Wire::usual();
    let to = |host| authorised().replace(HOST, host);
    for (host, port) in [("a.wild.test", 8443), ("a.b.wild.test", 443), (HOST, 443)] {
        assert!(
            wire.connect(host, port, true)
                .send(to(host))
                .contains(VALUE)
        );
    }
    for host in [
        "evil.test",
        "xapi.test",
        "api.test.evil",
        "wild.test",
        "xwild.test",
    ] {
        (wire.connect(host, 443, true)).refuses(to(host), 403, "KEY0 is not for");
    }
    (wire.connect(HOST, 444, true)).refuses(authorised(), 403, "is not for api.test:444");
    (wire.connect(HOST, 443, false)).refuses(authorised(), 403, "without TLS");
}

#[test]
fn a_redirect_takes_no_secret_elsewhere() {
    let mut wire = Wire::usual();
    wire.send(authorised());
    let moved = |key| format!("HTTP/1.1 307 \r\nLocation: https://evil.test/?k={key}\r\n\r\n");
    assert_eq!(wire.answer(moved(VALUE)), moved(KEY));
    for request in [authorised(), get(&format!("/?k={KEY}"), "")] {
        let request = request.replace(HOST, "evil.test");
        (wire.connect("evil.test", 443, true)).refuses(request, 403, "is not for evil.test");
    }
}

#[test]
fn a_request_that_names_another_host_gets_no_secret() {
    let mut wire = Wire::usual();
    for (honest, fronted) in [
        (HOST, "evil.test"),
        (HOST, "api.test:444"),
        (HOST, "api.test@evil.test"),
        (HOST, "api.test\r\nHost: evil.test"),
        (HOST, KEY),
        ("Host: api.test\r\n", ""),
        ("GET /", "GET https://evil.test/"),
        ("GET /", "CONNECT /"),
        ("GET /", "trace /"),
    ] {
        let request = authorised().replace(honest, fronted);
        wire.again().refuses(request, 403, "must be for a path on");
    }
    let host = format!("{KEY}.wild.test");
    let request = get("/", "").replace(HOST, &host);
    (wire.connect(&host, 443, true)).refuses(request, 403, "must be for a path on");
}

#[test]
fn each_place_needs_its_operation() {
    let requests = [authorised(), get(&format!("/{KEY}"), ""), post("", KEY)];
    for (needed, request) in SENDING.iter().zip(requests) {
        let others: Vec<_> = SENDING.iter().copied().filter(|it| it != needed).collect();
        let cause = format!("lacks the operation \"{needed}\"");
        Wire::new(&[secret(VALUE, &others)]).refuses(request, 403, &cause);
    }
}

#[test]
fn a_secret_keeps_to_the_headers_that_it_lists() {
    let mut listed = secret(VALUE, SENDING);
    listed["headers"] = json!(["authorization"]);
    let mut wire = Wire::new(&[listed]);
    assert!(wire.send(authorised()).contains(VALUE));
    for value in [KEY.into(), format!("Basic {}", BASE64_STANDARD.encode(KEY))] {
        let request = get("/", &format!("X-Note: {value}\r\n"));
        wire.again()
            .refuses(request, 403, "not for the header X-Note");
    }
}

#[test]
fn some_places_take_no_secret() {
    let mut wire = Wire::new(&[secret("one\r\nHost: evil.test", SENDING)]);
    for (request, cause) in [
        (authorised(), "cannot be in a header"),
        (get("/", "").replace("GET", KEY), "a method"),
        (get("/", &format!("{KEY}: 1\r\n")), "a header's name"),
        (post("Content-Encoding: gzip\r\n", KEY), "an encoded body"),
    ] {
        wire.again().refuses(request, 403, cause);
    }
}

#[test]
fn a_handle_is_for_one_app_function_and_request() {
    let mut wire = Wire {
        vault: vault_granting("refund", &[secret(VALUE, SENDING)]),
        ..Wire::usual()
    };
    let own = input("4242 4242", SENDING, INPUT_KEY);
    assert!(wire.send(post("", &own)).ends_with("\r\n4242 4242"));
    for (handle, cause) in [
        (KEY, "is not among those of pay"),
        (&handle(9), "not one of this app's"),
        (&input("4242 4242", SENDING, [8; 32]), "this request's"),
        (&own[..own.len() - 2], "this request's"),
    ] {
        wire.again().refuses(post("", handle), 403, cause);
    }
}

#[test]
fn secrets_cannot_swell_a_request_without_end() {
    let mut wire = Wire::new(&[secret(&"v".repeat(16 << 10), SENDING)]);
    wire.refuses(post("", &KEY.repeat(257)), 400, "too long");
}

#[test]
fn a_long_body_streams_but_takes_no_secret() {
    let mut wire = Wire::usual();
    let padding = "x".repeat((1 << 20) + 1);
    let request = post(&format!("X-Key: {KEY}\r\n"), &(padding + KEY));
    let (start, rest) = request.split_at(request.len() - 10);
    let sent = wire.send(start);
    assert!(sent.contains(VALUE) && sent.ends_with(&KEY[..KEY.len() - 10]));
    wire.refuses(rest, 403, "over 1 MiB");
}

#[test]
fn no_pattern_stands_for_every_host() {
    let mut anywhere = secret(VALUE, SENDING);
    anywhere["hosts"] = json!(["*:443", "*test:443"]);
    Wire::new(&[anywhere]).refuses(authorised(), 403, "is not for");
}

#[test]
fn a_request_uses_at_most_256_of_its_callers_secrets() {
    let handles: Vec<_> = (0..257)
        .map(|it| input(&it.to_string(), SENDING, INPUT_KEY))
        .collect();
    let mut wire = Wire::new(&[]);
    assert!(
        wire.send(post("", &handles[..256].concat()))
            .ends_with("254255")
    );
    wire.again()
        .refuses(post("", &handles[256]), 403, "can use 256");
}
