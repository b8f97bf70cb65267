//! Asks the security processor for VMPL-0 attestation reports (Firmware ABI 7.3 and 8.26).

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use wallet_abi::snp::message::{self, Header, Message, ReportRequest, ReportResponse, kind};
use wallet_abi::snp::report::Report;
use wallet_abi::snp::secrets::Vmpck;
use zerocopy::{FromBytes, FromZeros, IntoBytes, transmute};

use crate::Error;

/// The holder of VMPCK0.
///
/// A sequence number is the IV, so each seals one request only. A request that got no authentic
/// answer is kept, and the same bytes are sent again before any other.
pub struct Reporter {
    cipher: Aes256Gcm,
    /// The sequence number of the next request to be sealed.
    next: u64,
    unanswered: Option<Message>,
}

impl Reporter {
    /// There must be only one for a key.
    pub fn new(vmpck0: &Vmpck) -> Self {
        Self {
            cipher: Aes256Gcm::new(vmpck0.into()),
            next: 1,
            unanswered: None,
        }
    }

    /// Gets a report over `report_data`. `exchange` carries a message through the host and returns
    /// a private copy of its answer, if it gives one.
    pub fn report(
        &mut self,
        report_data: &[u8; 64],
        mut exchange: impl FnMut(&Message) -> Option<Message>,
    ) -> Result<Report, Error> {
        if self.unanswered.is_some() {
            self.send(&mut exchange)?;
        }
        let request = ReportRequest {
            report_data: *report_data,
            ..FromZeros::new_zeroed()
        };
        self.unanswered = Some(self.seal(request)?);
        let response = self.send(&mut exchange)?;
        let complete = response.report_size as usize == size_of::<Report>();
        match response.status {
            message::status::SUCCESS if complete => Ok(response.report),
            _ => Err(Error::InvalidRequest),
        }
    }

    fn send(
        &mut self,
        exchange: impl FnOnce(&Message) -> Option<Message>,
    ) -> Result<ReportResponse, Error> {
        let request = self.unanswered.as_ref().ok_or(Error::InvalidRequest)?;
        let response = exchange(request).and_then(|answer| self.open(&request.header, answer));
        self.unanswered.take_if(|_| response.is_some());
        response.ok_or(Error::Busy)
    }

    fn seal(&mut self, mut request: ReportRequest) -> Result<Message, Error> {
        let sequence = self.next;
        // The number in between is the response's.
        self.next = sequence.checked_add(2).ok_or(Error::InvalidRequest)?;
        let mut header = Header {
            sequence,
            algorithm: message::ALGORITHM_AES_256_GCM,
            header_version: message::HEADER_VERSION,
            header_size: size_of::<Header>() as u16,
            message_type: kind::REPORT_REQUEST,
            message_version: message::MESSAGE_VERSION,
            message_size: size_of::<ReportRequest>() as u16,
            ..Header::new_zeroed()
        };
        let (iv, associated) = iv_and_associated_data(&header);
        let body = request.as_mut_bytes().into();
        let tag = self
            .cipher
            .encrypt_inout_detached(&iv.into(), &associated, body);
        header.auth_tag = transmute!([tag.or(Err(Error::InvalidRequest))?.0, [0; 16]]);
        let mut message = Message {
            header,
            ..Message::new_zeroed()
        };
        request
            .write_to_prefix(&mut message.payload)
            .or(Err(Error::InvalidRequest))?;
        Ok(message)
    }

    fn open(&self, request: &Header, mut answer: Message) -> Option<ReportResponse> {
        let header = &answer.header;
        if header.sequence != request.sequence + 1 || header.message_type != kind::REPORT_RESPONSE {
            return None;
        }
        let (iv, associated) = iv_and_associated_data(header);
        let [tag, _]: [[u8; 16]; 2] = transmute!(header.auth_tag);
        let (body, unauthenticated) = answer
            .payload
            .split_at_mut_checked(header.message_size.into())?;
        unauthenticated.fill(0);
        self.cipher
            .decrypt_inout_detached(&iv.into(), &associated, body.into(), &tag.into())
            .ok()?;
        Some(ReportResponse::read_from_prefix(&answer.payload).ok()?.0)
    }
}

fn iv_and_associated_data(header: &Header) -> ([u8; 12], [u8; 48]) {
    let iv = [header.sequence as u32, (header.sequence >> 32) as u32, 0];
    let [_, associated]: [[u8; message::AUTHENTICATED.start]; 2] = transmute!(*header);
    (transmute!(iv), associated)
}
