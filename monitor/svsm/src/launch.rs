//! Sets up what the guest's firmware expects to find when it starts (SVSM 4).

use wallet_abi::PAGE_SIZE;
use wallet_abi::snp::rmp::permission;
use wallet_abi::snp::secrets::SecretsPage;
use wallet_snp::guarded::Rights;
use zerocopy::IntoBytes;

use crate::ownership::GRANT_GUEST;
use crate::parameters::{Firmware, Region};
use crate::record::State;
use crate::vcpu::Guest;
use crate::{Error, GUEST_VMPL, Hardware, Page, Svsm, core_protocol, layout};

const RUN_ONLY: Rights = Rights::new(GUEST_VMPL, permission::ALL & !permission::WRITE);

impl<H: Hardware> Svsm<H> {
    /// Hands the firmware its memory, and makes [`layout::GUEST_BOOT_VMSA`] the guest's first vCPU.
    ///
    /// The record refuses a region that overlaps another or lies outside guest memory.
    pub fn prepare_guest(&self, firmware: &Firmware, secrets: &SecretsPage) -> Result<(), Error> {
        self.claim(Page::small(layout::RESET_STACK)?, State::Fixed)?;
        for page in pages(firmware.image) {
            match page? {
                page if page.address() == layout::RESET_PAGE => {
                    self.adopt(page, State::Fixed, RUN_ONLY)?
                }
                page => self.adopt(page, State::Guest, GRANT_GUEST)?,
            }
        }
        for page in firmware.memory.into_iter().flat_map(pages) {
            match page? {
                page if page.address() == firmware.cpuid_page => {
                    self.adopt(page, State::Guest, GRANT_GUEST)?
                }
                page => self.validate(page)?,
            }
        }
        let secrets = guest_secrets(secrets, firmware.calling_area);
        self.write_guest(firmware.secrets_page, secrets.as_bytes())?;

        let vmsa = layout::GUEST_BOOT_VMSA;
        let rights = Rights {
            vmpl: GUEST_VMPL,
            permissions: permission::NONE,
            vmsa: true,
        };
        self.hardware.rmpadjust(Page::small(vmsa)?, rights)?;
        let first = self.vcpus.first().ok_or(Error::InvalidRequest)?;
        first.attach(Guest {
            vmsa,
            calling_area: firmware.calling_area,
        });
        Ok(())
    }

    /// Gives the guest a page that was validated at launch, with its contents.
    fn adopt(&self, page: Page, state: State, rights: Rights) -> Result<(), Error> {
        self.claim(page, state)?;
        Ok(self.hardware.rmpadjust(page, rights)?)
    }

    fn claim(&self, page: Page, state: State) -> Result<(), Error> {
        let mut record = self.record.write();
        record.require(page.range(), State::Unvalidated)?;
        record.set(page, state);
        Ok(())
    }
}

fn pages(region: Region) -> impl Iterator<Item = Result<Page, Error>> {
    region.range().step_by(PAGE_SIZE as usize).map(Page::small)
}

/// The secrets page without the keys with which the guest could pose as VMPL-0 or VMPL-1.
fn guest_secrets(secrets: &SecretsPage, calling_area: u64) -> SecretsPage {
    let [_, _, vmpck2, vmpck3] = secrets.vmpck;
    SecretsPage {
        vmpck: [[0; 32], [0; 32], vmpck2, vmpck3],
        svsm_base: layout::MONITOR.start,
        svsm_size: layout::MONITOR.end - layout::MONITOR.start,
        svsm_caa: calling_area,
        svsm_max_version: core_protocol::VERSION,
        svsm_guest_vmpl: GUEST_VMPL,
        ..*secrets
    }
}
