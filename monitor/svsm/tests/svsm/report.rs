//! Report requests through a host that drops, replays and alters messages.

use std::collections::HashMap;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use fastrand::Rng;
use wallet_abi::snp::message::{Message, ReportResponse};
use wallet_svsm::{Error, Reporter};
use zerocopy::{FromZeros, IntoBytes};

const KEY: [u8; 32] = [7; 32];

/// The security processor, with its offsets taken from the Firmware ABI, 8.26.
#[derive(Default)]
struct Processor {
    count: u64,
    status: u32,
}

impl Processor {
    fn answer(&mut self, request: &Message) -> Option<Message> {
        let cipher = Aes256Gcm::new(&KEY.into());
        let mut message = *request;
        let (header, payload) = message.as_mut_bytes().split_at_mut(0x60);
        if header[0x20..0x28] != (self.count + 1).to_le_bytes() {
            return None;
        }
        assert_eq!(
            header[0x30..0x3D],
            [1, 1, 0x60, 0, 5, 1, 0x60, 0, 0, 0, 0, 0, 0]
        );
        let (iv, tag) = (
            header[0x20..0x2C].try_into().unwrap(),
            header[..16].try_into().unwrap(),
        );
        cipher
            .decrypt_inout_detached(iv, &header[0x30..], (&mut payload[..0x60]).into(), tag)
            .unwrap();
        assert_eq!(payload[0x40..0x60], [0; 32], "it asks for a VMPL-0 report");

        let mut response = ReportResponse {
            status: self.status,
            report_size: 0x4A0,
            ..FromZeros::new_zeroed()
        };
        response
            .report
            .report_data
            .copy_from_slice(&payload[..0x40]);
        let body = &mut payload[..0x4C0];
        body.copy_from_slice(response.as_bytes());
        self.count += 2;
        header[0x20..0x28].copy_from_slice(&self.count.to_le_bytes());
        header[0x34..0x38].copy_from_slice(&[6, 1, 0xC0, 4]);
        let iv = header[0x20..0x2C].try_into().unwrap();
        let tag = cipher
            .encrypt_inout_detached(iv, &header[0x30..], body.into())
            .unwrap();
        header[..16].copy_from_slice(&tag);
        Some(message)
    }
}

#[test]
fn no_iv_seals_two_requests_and_no_false_answer_is_taken() {
    let (mut reporter, mut processor) = (Reporter::new(&KEY), Processor::default());
    let mut rng = Rng::with_seed(1);
    let mut requests = HashMap::new();
    let mut answers: HashMap<u64, Message> = HashMap::new();
    let mut reports = 0;
    for round in 0..200 {
        let outcome = reporter.report(&[round; 64], |request| {
            let sequence = request.header.sequence;
            let first = requests.entry(sequence).or_insert(*request);
            assert!(
                first.as_bytes() == request.as_bytes(),
                "IV {sequence} was used again"
            );
            if rng.u8(..6) == 0 {
                return None;
            }
            answers.extend(processor.answer(request).map(|answer| (sequence, answer)));
            let mut answer = answers[&sequence];
            match rng.u8(..12) {
                0 => answer = *request,
                1 => answer = answers[&1],
                2 => answer.as_mut_bytes()[rng.usize(0x30..0x520)] ^= 1,
                3 => answer.header.message_size = u16::MAX,
                _ => {}
            }
            Some(answer)
        });
        match outcome {
            Ok(report) => assert_eq!(report.report_data, [round; 64]),
            Err(error) => assert_eq!(error, Error::Busy),
        }
        reports += u32::from(outcome.is_ok());
    }
    assert!((50..150).contains(&reports), "{reports}");
}

#[test]
fn a_refusal_by_the_processor_is_an_error_and_the_key_goes_on_working() {
    let (mut reporter, mut processor) = (
        Reporter::new(&KEY),
        Processor {
            count: 0,
            status: 0x16,
        },
    );
    let refused = reporter.report(&[1; 64], |request| processor.answer(request));
    assert_eq!(refused.err(), Some(Error::InvalidRequest));
    processor.status = 0;
    let report = reporter.report(&[2; 64], |request| processor.answer(request));
    assert_eq!(report.unwrap().report_data, [2; 64]);
}
