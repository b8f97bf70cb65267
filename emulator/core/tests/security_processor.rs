//! Guest messages: who gets a report, and what is refused.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use p384::ecdsa::signature::Verifier;
use p384::ecdsa::{Signature, SigningKey};
use wallet_abi::snp::message::{Header, Message, ReportRequest, ReportResponse, kind, status};
use wallet_emulator_core::config::Config;
use wallet_emulator_core::launch::Launched;
use wallet_emulator_core::security_processor::SecurityProcessor;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const VCEK: [u8; 48] = [3; 48];
const KEYS: [[u8; 32]; 4] = [[10; 32], [11; 32], [12; 32], [13; 32]];

fn processor() -> SecurityProcessor {
    let config = Config {
        vcek: VCEK,
        ..Config::new_zeroed()
    };
    let guest = Launched {
        policy: 0x3_0000,
        digest: [8; 48],
        sev_features: 1,
        vmsas: Vec::new(),
    };
    SecurityProcessor::new(&config, &guest, KEYS, [1; 32]).unwrap()
}

/// The cipher, IV and associated data of a message.
fn keying(header: &Header) -> (Aes256Gcm, [u8; 12], Vec<u8>) {
    let iv = u128::from(header.sequence).to_le_bytes()[..12]
        .try_into()
        .unwrap();
    let key = KEYS[usize::from(header.vmpck)];
    (
        Aes256Gcm::new(&key.into()),
        iv,
        header.as_bytes()[0x30..].to_vec(),
    )
}

fn request(vmpck: u8, sequence: u64, vmpl: u32) -> Message {
    let mut message = Message::new_zeroed();
    message.header = Header {
        sequence,
        algorithm: 1,
        header_version: 1,
        header_size: 0x60,
        message_type: kind::REPORT_REQUEST,
        message_version: 1,
        message_size: 0x60,
        vmpck,
        ..message.header
    };
    let body = ReportRequest {
        report_data: [6; 64],
        vmpl,
        ..ReportRequest::new_zeroed()
    };
    body.write_to_prefix(&mut message.payload).unwrap();
    let (cipher, iv, associated) = keying(&message.header);
    let payload = &mut message.payload[..0x60];
    let tag = cipher
        .encrypt_inout_detached(&iv.into(), &associated, payload.into())
        .unwrap();
    message.header.auth_tag[..16].copy_from_slice(&tag);
    message
}

fn open(mut message: Message) -> ReportResponse {
    let (cipher, iv, associated) = keying(&message.header);
    let payload = &mut message.payload[..message.header.message_size.into()];
    let tag = message.header.auth_tag[..16].try_into().unwrap();
    cipher
        .decrypt_inout_detached(&iv.into(), &associated, payload.into(), tag)
        .unwrap();
    ReportResponse::read_from_bytes(payload).unwrap()
}

#[test]
fn a_report_names_the_guest_and_is_signed_by_the_vcek() {
    let answer = processor().answer(request(2, 1, 3)).unwrap();
    assert_eq!(
        (answer.header.sequence, answer.header.message_type),
        (2, kind::REPORT_RESPONSE)
    );
    let ReportResponse {
        status,
        report_size,
        report,
        ..
    } = open(answer);
    assert_eq!(
        (status, report_size, report.vmpl, report.policy),
        (0, 1184, 3, 0x3_0000)
    );
    assert_eq!((report.measurement, report.report_data), ([8; 48], [6; 64]));
    let numbers = [report.signature.r, report.signature.s];
    let big_endian: Vec<u8> = numbers
        .iter()
        .flat_map(|n| n[..48].iter().rev().copied())
        .collect();
    let signature = Signature::from_slice(&big_endian).unwrap();
    let key = SigningKey::from_slice(&VCEK).unwrap();
    key.verifying_key()
        .verify(&report.as_bytes()[..0x2A0], &signature)
        .unwrap();
}

#[test]
fn a_key_gets_no_report_for_a_more_privileged_vmpl() {
    for (vmpck, vmpl) in [(2, 0), (2, 1), (1, 0), (0, 4)] {
        let response = open(processor().answer(request(vmpck, 1, vmpl)).unwrap());
        assert_eq!(response.status, status::INVALID_PARAMETER);
        assert!(response.report.as_bytes().iter().all(|&byte| byte == 0));
    }
}

#[test]
fn a_replayed_or_changed_message_is_refused_and_uses_up_nothing() {
    let mut processor = processor();
    assert!(processor.answer(request(2, 1, 0)).is_ok());
    let changed = |change: fn(&mut Message)| {
        let mut message = request(2, 3, 0);
        change(&mut message);
        message
    };
    for (message, refusal) in [
        (request(2, 1, 0), status::AEAD_OVERFLOW),
        (request(2, 5, 0), status::AEAD_OVERFLOW),
        (changed(|m| m.payload[64] ^= 1), status::BAD_MEASUREMENT),
        (
            changed(|m| (m.header.vmpck, m.header.sequence) = (0, 1)),
            status::BAD_MEASUREMENT,
        ),
        (changed(|m| m.header.vmpck = 4), status::INVALID_PARAMETER),
        (
            changed(|m| m.header.message_size = u16::MAX),
            status::INVALID_PARAMETER,
        ),
    ] {
        assert_eq!(processor.answer(message).err(), Some(refusal));
    }
    assert!(processor.answer(request(2, 3, 0)).is_ok());
}
