//! Why a request has failed: what its caller is told, and the cause that stays private.

use std::fmt::Display;

use serde_json::Value;
use wallet_abi::pal::MAX_PUBLIC;

/// The one type whose message is meant for the caller.
const CALLER_ERROR: &str = "CallerError";

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// A type, and perhaps a newline and a message.
    told: String,
    pub cause: String,
}

impl Failure {
    pub fn new(kind: &str, cause: impl Display) -> Self {
        Self {
            told: kind.into(),
            cause: cause.to_string(),
        }
    }

    /// One that Wallet has found in an event or in a runtime's conduct.
    pub fn own(cause: impl Display) -> Self {
        Self::new("BootstrapError", cause)
    }

    /// As a runtime reports it. The `header`'s type is less exact: Rust's is always "unhandled".
    pub fn reported(header: Option<&[u8]>, body: &[u8]) -> Self {
        let report: Value = serde_json::from_slice(body).unwrap_or_default();
        let header = header.and_then(|it| str::from_utf8(it).ok());
        let mut kinds = [report["errorType"].as_str(), header].into_iter();
        let kind = kinds.find_map(|it| it?.lines().next().filter(|line| !line.is_empty()));
        let kind = kind.unwrap_or("Runtime.Unknown");
        let Some(message) = report["errorMessage"].as_str() else {
            return Self::new(kind, format!("{kind}: {}", String::from_utf8_lossy(body)));
        };
        let mut failure = Self::new(kind, format!("{kind}: {message}"));
        for frame in report["stackTrace"].as_array().into_iter().flatten() {
            let line = frame.as_str().map_or_else(|| frame.to_string(), Into::into);
            failure.cause.extend(["\n", line.trim_end()]);
        }
        if kind == CALLER_ERROR {
            failure.told.extend(["\n", message]);
        }
        failure
    }

    /// The same cause, as a failure of the start or of the warm-up.
    pub fn at_start(self) -> Self {
        Self::new("ImportError", self.cause)
    }

    /// As `/dev/wallet/request` takes it.
    pub fn to_bytes(&self) -> Vec<u8> {
        let told = self.told.replace('\0', "\u{fffd}");
        let told = &told[..told.floor_char_boundary(MAX_PUBLIC as usize - 1)];
        [told, "\0", &self.cause].concat().into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn public(header: Option<&str>, body: impl ToString) -> String {
        let failure = Failure::reported(header.map(str::as_bytes), body.to_string().as_bytes());
        let text = String::from_utf8(failure.to_bytes()).unwrap();
        text.split_once('\0').unwrap().0.into()
    }

    #[test]
    fn the_caller_gets_a_type_and_no_message() {
        let report = |kind| json!({"errorType": kind, "errorMessage": "private"});
        assert_eq!(public(Some("unhandled"), report("KeyError")), "KeyError");
        assert_eq!(public(Some("Function.Bad"), report("")), "Function.Bad");
        assert_eq!(public(None, report("Key\nprivate")), "Key");
        assert_eq!(public(None, report("BadCallerError")), "BadCallerError");
        assert_eq!(public(None, "private"), "Runtime.Unknown");
        assert_eq!(public(None, json!(["private"])), "Runtime.Unknown");
    }

    #[test]
    fn the_message_of_a_caller_error_is_passed_on_within_the_limit() {
        let told = |text: &str| {
            public(
                None,
                json!({"errorType": CALLER_ERROR, "errorMessage": text}),
            )
        };
        assert_eq!(told("sold\0out"), "CallerError\nsold\u{fffd}out");
        assert_eq!(told(&"é".repeat(40_000)).len(), MAX_PUBLIC as usize - 2);
    }
}
