//! The security processor's side of guest messages: it answers report requests
//! (Firmware ABI 7.3 and 8.26).

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use p384::ecdsa::signature::Signer;
use p384::ecdsa::{Signature, SigningKey};
use wallet_abi::snp::VMPL_COUNT;
use wallet_abi::snp::message::{
    ALGORITHM_AES_256_GCM, AUTHENTICATED, HEADER_VERSION, Header, MESSAGE_VERSION, Message,
    ReportRequest, ReportResponse, kind, status,
};
use wallet_abi::snp::report::{Report, SIGNATURE_ECDSA_P384_SHA384, SIGNED_SIZE};
use wallet_abi::snp::secrets::{SecretsPage, Vmpck};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::config::Config;
use crate::launch::Launched;

/// Family, model and stepping of the processor that reports name: a Genoa B1.
const PROCESSOR: [u8; 3] = [0x19, 0x11, 0x01];
/// The same as CPUID leaf 1 encodes it.
const PROCESSOR_SIGNATURE: u32 = 0x00A1_0F11;
/// Major, minor and build of Genoa's firmware with the fix of AMD-SB-3059.
const FIRMWARE: [u8; 3] = [1, 58, 4];
/// The mitigations that this firmware reports on a patched host.
const MITIGATIONS: u64 = 0x3FF;
/// The bit of `PLATFORM_INFO` which says that memory has been checked for aliases.
const ALIAS_CHECK_COMPLETE: u64 = 1 << 5;
const TAG_SIZE: usize = 16;

/// The secrets page for a guest with these keys.
pub fn secrets_page(vmpck: [Vmpck; VMPL_COUNT]) -> SecretsPage {
    SecretsPage {
        version: 3,
        fms: PROCESSOR_SIGNATURE,
        vmpck,
        ..SecretsPage::new_zeroed()
    }
}

/// The context of the one guest.
pub struct SecurityProcessor {
    vcek: SigningKey,
    vmpck: [Vmpck; VMPL_COUNT],
    /// The last sequence number used with each key.
    sequence: [u64; VMPL_COUNT],
    /// What all of this guest's reports have in common.
    template: Report,
}

impl SecurityProcessor {
    /// `None` if the VCEK is not a P-384 key.
    pub fn new(
        config: &Config,
        guest: &Launched,
        vmpck: [Vmpck; VMPL_COUNT],
        report_id: [u8; 32],
    ) -> Option<Self> {
        let [cpuid_family, cpuid_model, cpuid_stepping] = PROCESSOR;
        let [major, minor, build] = FIRMWARE;
        let template = Report {
            version: 5,
            policy: guest.policy,
            platform_info: ALIAS_CHECK_COMPLETE,
            launch_mit_vector: MITIGATIONS,
            current_mit_vector: MITIGATIONS,
            signature_algorithm: SIGNATURE_ECDSA_P384_SHA384,
            measurement: guest.digest,
            report_id,
            report_id_ma: [0xFF; 32],
            chip_id: config.chip_id,
            cpuid_family,
            cpuid_model,
            cpuid_stepping,
            current_tcb: config.tcb,
            reported_tcb: config.tcb,
            committed_tcb: config.tcb,
            launch_tcb: config.tcb,
            current_major: major,
            current_minor: minor,
            current_build: build,
            committed_major: major,
            committed_minor: minor,
            committed_build: build,
            ..Report::new_zeroed()
        };
        let vcek = SigningKey::from_slice(&config.vcek).ok()?;
        Some(Self {
            vcek,
            vmpck,
            sequence: [0; VMPL_COUNT],
            template,
        })
    }

    /// SNP_GUEST_REQUEST: the response, or a [`status`]. A refusal uses up no sequence number.
    pub fn answer(&mut self, mut request: Message) -> Result<Message, u32> {
        let header = request.header;
        let key = usize::from(header.vmpck);
        if key >= VMPL_COUNT
            || header.algorithm != ALGORITHM_AES_256_GCM
            || header.header_version != HEADER_VERSION
            || usize::from(header.header_size) != size_of::<Header>()
        {
            return Err(status::INVALID_PARAMETER);
        }
        if header.sequence != self.sequence[key] + 1 {
            return Err(status::AEAD_OVERFLOW);
        }
        let cipher = Aes256Gcm::new(&self.vmpck[key].into());
        let payload = request.payload.get_mut(..header.message_size.into());
        let payload = payload.ok_or(status::INVALID_PARAMETER)?;
        let tag = header.auth_tag[..TAG_SIZE]
            .try_into()
            .expect("the size is a tag's");
        let associated = &header.as_bytes()[AUTHENTICATED];
        cipher
            .decrypt_inout_detached(&nonce(&header).into(), associated, payload.into(), tag)
            .map_err(|_| status::BAD_MEASUREMENT)?;
        if header.message_type != kind::REPORT_REQUEST || header.message_version != MESSAGE_VERSION
        {
            return Err(status::INVALID_PARAMETER);
        }
        let (asked, _) =
            ReportRequest::read_from_prefix(payload).map_err(|_| status::INVALID_PARAMETER)?;

        self.sequence[key] += 2;
        let mut response = Message::new_zeroed();
        response.header = Header {
            auth_tag: [0; 32],
            sequence: self.sequence[key],
            message_type: kind::REPORT_RESPONSE,
            message_size: size_of::<ReportResponse>() as u16,
            ..header
        };
        let payload = &mut response.payload[..size_of::<ReportResponse>()];
        payload.copy_from_slice(self.report(key, &asked).as_bytes());
        let associated = &response.header.as_bytes()[AUTHENTICATED];
        let tag = cipher
            .encrypt_inout_detached(&nonce(&response.header).into(), associated, payload.into())
            .expect("the message is short");
        response.header.auth_tag[..TAG_SIZE].copy_from_slice(&tag);
        Ok(response)
    }

    /// The answer to the holder of the VMPCK of `vmpl`.
    fn report(&self, vmpl: usize, request: &ReportRequest) -> ReportResponse {
        const SELECT_VLEK: u32 = 2;
        let mut response = ReportResponse::new_zeroed();
        if !(vmpl..VMPL_COUNT).contains(&(request.vmpl as usize))
            || request.key_select > SELECT_VLEK
            || request.reserved != [0; 24]
        {
            response.status = status::INVALID_PARAMETER;
        } else if request.key_select == SELECT_VLEK {
            response.status = status::INVALID_KEY;
        } else {
            let mut report = Report {
                vmpl: request.vmpl,
                report_data: request.report_data,
                ..self.template
            };
            let signature: Signature = self.vcek.sign(&report.as_bytes()[..SIGNED_SIZE]);
            let (r, s) = signature.split_bytes();
            for (field, number) in [(&mut report.signature.r, r), (&mut report.signature.s, s)] {
                field[..number.len()].copy_from_slice(&number);
                field[..number.len()].reverse();
            }
            response.report_size = size_of::<Report>() as u32;
            response.report = report;
        }
        response
    }
}

fn nonce(header: &Header) -> [u8; 12] {
    let mut nonce = [0; 12];
    nonce[..8].copy_from_slice(&header.sequence.to_le_bytes());
    nonce
}
