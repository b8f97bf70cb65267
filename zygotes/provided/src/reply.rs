//! Turns the body of a runtime's response into a result: a value, a text or bytes.
//!
//! A value is encoded as `cbor2` would encode it, since a receipt is checked against that.

use std::collections::BTreeMap;
use std::convert::Infallible;

use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};
use minicbor::data::{IanaTag, Int};
use minicbor::{Encoder, encode};
use num_bigint::{BigInt, Sign};

use crate::exchange::{Answer, Item};
use crate::failure::Failure;
use crate::{MAX_DEPTH, MAX_DIGITS};

/// What Go's client and `awslambdaric` call bytes. Either may still be JSON.
const BINARY: [&str; 2] = ["application/octet-stream", "application/unknown"];

type Cbor = Encoder<Vec<u8>>;

enum Fault {
    NotJson(String),
    /// It is JSON, but no result can stand for it.
    Unfit(String),
}

impl From<JiterError> for Fault {
    fn from(error: JiterError) -> Self {
        match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::NumberOutOfRange) => too_many_digits(),
            JiterErrorType::JsonError(
                JsonErrorType::LoneLeadingSurrogateInHexEscape
                | JsonErrorType::UnexpectedEndOfHexEscape,
            ) => Self::Unfit("a text in it has half a surrogate pair".into()),
            _ => Self::NotJson(error.to_string()),
        }
    }
}

impl From<encode::Error<Infallible>> for Fault {
    fn from(error: encode::Error<Infallible>) -> Self {
        Self::Unfit(error.to_string())
    }
}

fn too_many_digits() -> Fault {
    Fault::Unfit(format!("it has an integer of over {MAX_DIGITS} digits"))
}

pub fn result(body: Vec<u8>, content_type: &str) -> Answer {
    let Ok(text) = str::from_utf8(&body) else {
        return Ok(Item::Bytes(body));
    };
    match to_cbor(&body) {
        Ok(cbor) => Ok(Item::Cbor(cbor)),
        Err(Fault::Unfit(why)) => Err(Failure::own(format!("cannot send the result: {why}"))),
        Err(Fault::NotJson(_)) if BINARY.contains(&content_type) => Ok(Item::Bytes(body)),
        Err(Fault::NotJson(why)) => {
            if content_type == "application/json" {
                eprintln!("[wallet: the response is not JSON ({why}), so the result is its text]");
            }
            minicbor::to_vec(text).map(Item::Cbor).map_err(Failure::own)
        }
    }
}

fn to_cbor(text: &[u8]) -> Result<Vec<u8>, Fault> {
    // Python's `json` writes NaN and Infinity.
    let mut json = Jiter::new(text).with_allow_inf_nan();
    let first = json.peek()?;
    // A text such as a long hex string may only start as JSON does.
    if first.is_num() && json.clone().known_number_bytes(first)?.len() < text.trim_ascii().len() {
        return Err(Fault::NotJson("more follows a number".into()));
    }
    let cbor = value(&mut json, first, 0, Encoder::new(Vec::new()))?;
    json.finish()?;
    Ok(cbor.into_writer())
}

/// Appends to `cbor` the value that starts with `first`.
fn value(json: &mut Jiter, first: Peek, depth: usize, mut cbor: Cbor) -> Result<Cbor, Fault> {
    match first {
        Peek::Null => json.known_null().map(|()| cbor.null())??,
        Peek::True | Peek::False => cbor.bool(json.known_bool(first)?)?,
        Peek::String => cbor.str(json.known_str()?)?,
        Peek::Array | Peek::Object if depth == MAX_DEPTH => {
            return Err(Fault::Unfit(format!("it is nested over {MAX_DEPTH} deep")));
        }
        Peek::Array => return array(json, depth + 1, cbor),
        Peek::Object => return object(json, depth + 1, cbor),
        _ => {
            return number(
                &String::from_utf8_lossy(json.known_number_bytes(first)?),
                cbor,
            );
        }
    };
    Ok(cbor)
}

fn array(json: &mut Jiter, depth: usize, mut cbor: Cbor) -> Result<Cbor, Fault> {
    let (mut members, mut count) = (Encoder::new(Vec::new()), 0);
    let mut next = json.known_array()?;
    while let Some(first) = next {
        members = value(json, first, depth, members)?;
        count += 1;
        next = json.array_step()?;
    }
    cbor.array(count)?.writer_mut().extend(members.writer());
    Ok(cbor)
}

/// A repeated key keeps its first place and its last value, as in Python and JavaScript.
fn object(json: &mut Jiter, depth: usize, mut cbor: Cbor) -> Result<Cbor, Fault> {
    let (mut members, mut places) = (Vec::new(), BTreeMap::new());
    let mut next = json.known_object()?.map(String::from);
    while let Some(key) = next {
        let (mut member, first) = (Encoder::new(Vec::new()), json.peek()?);
        member.str(&key)?;
        let member = value(json, first, depth, member)?;
        let place = *places.entry(key).or_insert(members.len());
        match members.get_mut(place) {
            Some(earlier) => *earlier = member,
            None => members.push(member),
        }
        next = json.next_key()?.map(String::from);
    }
    cbor.map(members.len() as u64)?;
    for member in members {
        cbor.writer_mut().extend(member.writer());
    }
    Ok(cbor)
}

fn number(text: &str, mut cbor: Cbor) -> Result<Cbor, Fault> {
    let digits = text.trim_start_matches('-');
    // Go writes the float -0.0 so.
    if text == "-0" || !digits.bytes().all(|it| it.is_ascii_digit()) {
        match text.parse::<f64>() {
            Ok(float) if float.is_finite() => cbor.f64(float)?,
            Ok(float) if matches!(digits, "NaN" | "Infinity") => cbor.f16(float as f32)?,
            _ => return Err(Fault::Unfit(format!("{text:.40} is too large for a float"))),
        };
    } else if let Some(small) = text
        .parse::<i128>()
        .ok()
        .and_then(|it| Int::try_from(it).ok())
    {
        cbor.int(small)?;
    } else {
        let big = (digits.len() <= MAX_DIGITS).then(|| text.parse::<BigInt>().ok());
        let (tag, magnitude) = match big.flatten().ok_or_else(too_many_digits)? {
            big if big.sign() == Sign::Minus => (IanaTag::NegBignum, !big),
            big => (IanaTag::PosBignum, big),
        };
        cbor.tag(tag)?.bytes(&magnitude.to_bytes_be().1)?;
    }
    Ok(cbor)
}
