//! The routes, headers and bodies of Lambda's Runtime API (2018-06-01).

use std::time::{Duration, SystemTime};

use base64::prelude::*;
use serde_json::{Value, json};
use wallet_http::Headers;

use crate::description::Description;
use crate::event::Event;
use crate::exchange::{Answer, Context};
use crate::failure::Failure;
use crate::reply;
use crate::server::{Call, Peer, Server};

const ERROR_TYPE: &str = "Lambda-Runtime-Function-Error-Type";
const ERROR_BODY: &str = "Lambda-Runtime-Function-Error-Body";
const RESPONSE_MODE: &str = "Lambda-Runtime-Function-Response-Mode";
/// A stream for a function URL. Go's client says so in no other way.
const STREAM: &str = "application/vnd.awslambda.http-integration-response";
const JSON: (&str, &str) = ("Content-Type", "application/json");

/// What a runtime says with a call.
pub enum Message {
    /// It asks for an event.
    Next,
    /// It is ready for a snapshot, and waits until that is restored.
    RestoreNext,
    /// The id of a request, and how that has ended.
    Answer(String, Answer),
    InitError(Failure),
    RestoreError(Failure),
}

/// What `call` says about the runtime. Any other call is dealt with here.
pub fn read(call: Call, server: &mut Server, function: &Description) -> Option<(Peer, Message)> {
    let Call {
        peer,
        head,
        body,
        trailers,
    } = call;
    let reported = || Failure::reported(head.headers.only(ERROR_TYPE), &body);
    let path = head.target.split('?').next().unwrap_or_default();
    let steps: Vec<_> = path.split('/').filter(|step| !step.is_empty()).collect();
    let message = match (head.method.as_str(), &steps[..]) {
        (method, ["2018-06-01", "runtime", route @ ..]) => match (method, route) {
            ("GET", ["invocation", "next"]) => Some(Message::Next),
            ("GET", ["restore", "next"]) => Some(Message::RestoreNext),
            ("POST", ["init", "error"]) => Some(Message::InitError(reported())),
            ("POST", ["restore", "error"]) => Some(Message::RestoreError(reported())),
            ("POST", &["invocation", id, "error"]) => {
                Some(Message::Answer(id.into(), Err(reported())))
            }
            ("POST", &["invocation", id, "response"]) => {
                let answer = response(&head.headers, body, &trailers);
                Some(Message::Answer(id.into(), answer))
            }
            _ => None,
        },
        ("GET", ["2018-06-01", "ping"]) => {
            server.reply(peer, "200 OK", &[], b"pong");
            return None;
        }
        ("POST", ["2020-01-01", "extension", "register"]) => {
            register(peer, &body, server, function);
            return None;
        }
        // An extension can have asked only for SHUTDOWN, which never comes.
        ("GET", ["2020-01-01", "extension", "event", "next"]) => return None,
        _ => None,
    };
    if message.is_none() {
        let why = format!("the Runtime API has no {} {path:.200}", head.method);
        refuse(server, peer, "404 Not Found", "NotFound", &why);
        return None;
    }
    Some((peer, message?))
}

fn response(headers: &Headers, body: Vec<u8>, trailers: &Headers) -> Answer {
    let content_type = String::from_utf8_lossy(headers.only("content-type").unwrap_or_default());
    let content_type = content_type.split(';').next().unwrap_or_default();
    let content_type = content_type.trim().to_ascii_lowercase();
    if headers.has(RESPONSE_MODE) || content_type == STREAM {
        let cause = "Wallet has no streamed replies: have the handler return its whole response";
        return Err(Failure::own(cause));
    }
    // A body that its sender could not finish is no result.
    let trailer = |name| trailers.all(name).find(|value| !value.is_empty());
    match (trailer(ERROR_TYPE), trailer(ERROR_BODY)) {
        (None, None) => reply::result(body, &content_type),
        (kind, report) => {
            let report = report.unwrap_or_default();
            let decoded = BASE64_STANDARD.decode(report);
            Err(Failure::reported(
                kind,
                decoded.as_deref().unwrap_or(report),
            ))
        }
    }
}

/// AWS's clients register an extension without events, only to be sent SIGTERM at the end.
fn register(peer: Peer, body: &[u8], server: &mut Server, function: &Description) {
    let wishes: Value = serde_json::from_slice(body).unwrap_or_default();
    let mut events = wishes["events"].as_array().into_iter().flatten();
    if events.any(|event| event != "SHUTDOWN") {
        let why = "Wallet runs no Lambda extension that asks for INVOKE events";
        return refuse(server, peer, "403 Forbidden", "Extension.Unsupported", why);
    }
    let about = json!({
        "functionName": function.name,
        "functionVersion": "$LATEST",
        "handler": function.handler,
    });
    let headers = [JSON, ("Lambda-Extension-Identifier", "wallet")];
    server.reply(peer, "200 OK", &headers, about.to_string().as_bytes());
}

/// Gives a runtime `event`, for which it has the time that is `left`.
pub fn deliver(
    server: &mut Server,
    peer: Peer,
    (event, context): (&Event, &Context),
    function: &Description,
    left: Duration,
) {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let deadline = (now + left).as_millis().to_string();
    // X-Ray's libraries need one, even if nothing is to be sampled.
    let (seconds, id) = (now.as_secs() as u32, &context.id);
    let trace = format!("Root=1-{seconds:08x}-{id:.24};Parent={id:.16};Sampled=0");
    let identity = context.caller.as_ref().map(|caller| {
        json!({"cognitoIdentityId": caller, "cognitoIdentityPoolId": "wallet"}).to_string()
    });
    let mut headers = vec![
        ("Content-Type", event.content_type),
        ("Lambda-Runtime-Aws-Request-Id", id),
        ("Lambda-Runtime-Deadline-Ms", &deadline),
        ("Lambda-Runtime-Invoked-Function-Arn", &function.arn),
        ("Lambda-Runtime-Trace-Id", &trace),
    ];
    headers.extend(
        identity
            .as_deref()
            .map(|it| ("Lambda-Runtime-Cognito-Identity", it)),
    );
    server.reply(peer, "200 OK", &headers, &event.body);
}

pub fn accept(server: &mut Server, peer: Peer) {
    server.reply(peer, "202 Accepted", &[JSON], b"{\"status\":\"OK\"}\n");
}

/// The log says why too, since a script may never look at the reply.
pub fn refuse(server: &mut Server, peer: Peer, status: &str, kind: &str, why: &str) {
    eprintln!("[wallet: {why}]");
    let body = json!({"errorMessage": why, "errorType": kind}).to_string();
    server.reply(peer, status, &[JSON], body.as_bytes());
}
