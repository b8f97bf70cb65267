//! Prints a C file that compiles against Linux's headers only if they agree with our SNP layouts.

use std::mem::offset_of;

use wallet_abi::snp::ghcb::{
    Ghcb, ap_creation, exit, guest_request, hypervisor_features, ioio, malformed,
};
use wallet_abi::snp::message::{self, Header, Message, ReportRequest, kind};
use wallet_abi::snp::secrets::SecretsPage;
use wallet_abi::snp::svsm::{self, CallingArea, PageListHeader, core_call, result};
use wallet_abi::snp::vmsa::{self, Vmsa, features};
use wallet_abi::snp::{self, ghcb, msr_protocol as msr, psc, rmp};

/// Fields with one name, then `ours = theirs` pairs.
macro_rules! offsets {
    ($ours:ty, $theirs:literal: $($both:ident)*; $($our:ident = $their:literal)*) => {
        let fields = [
            $((offset_of!($ours, $both), stringify!($both)),)*
            $((offset_of!($ours, $our), $their),)*
        ];
        for (offset, field) in fields {
            println!("static_assert(offsetof(struct {}, {field}) == {offset});", $theirs);
        }
    };
}

macro_rules! values {
    ($($theirs:literal = $ours:expr,)*) => {
        $(println!("static_assert(({}) == {}ULL);", $theirs, $ours);)*
    };
}

fn main() {
    for header in [
        "linux/module.h",
        "linux/psp-sev.h",
        "asm/sev.h",
        "asm/svm.h",
        "asm/trapnr.h",
    ] {
        println!("#include <{header}>");
    }
    println!("MODULE_LICENSE(\"Dual MIT/GPL\");");
    layouts();
    ghcb_constants();
    other_constants();
}

fn layouts() {
    offsets!(Vmsa, "sev_es_save_area":
        es cs ss ds fs gs gdtr ldtr idtr tr vmpl cpl efer xss cr4 cr3 cr0 dr7 dr6 rflags rip rsp
        isst_addr rax star lstar cstar sfmask kernel_gs_base cr2 g_pat dbgctl br_from br_to
        last_excp_from last_excp_to pkru tsc_aux rcx rdx rbx rbp rsi rdi r8 r15 guest_exit_info_1
        guest_exit_info_2 guest_exit_int_info guest_nrip sev_features guest_exit_code xcr0 mxcsr
        x87_ftw x87_fcw fpreg_x87 fpreg_xmm fpreg_ymm;
    );
    offsets!(Ghcb, "ghcb": shared_buffer protocol_version; usage = "ghcb_usage");
    offsets!(Ghcb, "ghcb_save_area":
        cpl xss dr7 rax rcx rdx rbx sw_exit_code sw_exit_info_1 sw_exit_info_2 sw_scratch xcr0
        valid_bitmap x87_state_gpa;
    );
    offsets!(psc::Header, "psc_hdr": end_entry; current_entry = "cur_entry");
    offsets!(SecretsPage, "snp_secrets_page":
        version fms gosvw os_area vmsa_tweak_bitmap svsm_base svsm_size svsm_caa svsm_max_version
        svsm_guest_vmpl;
        vmpck = "vmpck0"
    );
    offsets!(Header, "snp_guest_msg_hdr": ;
        auth_tag = "authtag"
        sequence = "msg_seqno"
        algorithm = "algo"
        header_version = "hdr_version"
        header_size = "hdr_sz"
        message_type = "msg_type"
        message_version = "msg_version"
        message_size = "msg_sz"
        vmpck = "msg_vmpck"
    );
    offsets!(Message, "snp_guest_msg": payload;);
    offsets!(ReportRequest, "snp_report_req": vmpl; report_data = "user_data");
    offsets!(CallingArea, "svsm_ca": call_pending;
        memory_available = "mem_available"
        buffer = "svsm_buffer"
    );
    offsets!(PageListHeader, "svsm_pvalidate_call": ; count = "num_entries" next = "cur_index");
    values! {
        "sizeof(struct snp_report_req)" = size_of::<ReportRequest>(),
        "sizeof(struct snp_guest_msg_hdr)" = message::AUTHENTICATED.end,
        "offsetof(struct snp_guest_msg_hdr, algo)" = message::AUTHENTICATED.start,
        "offsetof(struct snp_psc_desc, entries)" = size_of::<psc::Header>(),
        "offsetof(struct svsm_pvalidate_call, entry)" = size_of::<PageListHeader>(),
    }
}

fn ghcb_constants() {
    values! {
        "GHCB_SHARED_BUF_SIZE" = ghcb::SHARED_BUFFER_SIZE,
        "GHCB_PROTOCOL_MAX" = ghcb::PROTOCOL_VERSION,
        "SVM_EXIT_READ_DR7" = exit::DR7_READ,
        "SVM_EXIT_WRITE_DR7" = exit::DR7_WRITE,
        "SVM_EXIT_INTR" = exit::INTR,
        "SVM_EXIT_NMI" = exit::NMI,
        "SVM_EXIT_CPUID" = exit::CPUID,
        "SVM_EXIT_HLT" = exit::HLT,
        "SVM_EXIT_IOIO" = exit::IOIO,
        "SVM_EXIT_MSR" = exit::MSR,
        "SVM_EXIT_SHUTDOWN" = exit::SHUTDOWN,
        "SVM_EXIT_VMMCALL" = exit::VMMCALL,
        "SVM_EXIT_NPF" = exit::NPF,
        "SVM_EXIT_VMGEXIT" = exit::VMGEXIT,
        "SVM_VMGEXIT_MMIO_READ" = exit::MMIO_READ,
        "SVM_VMGEXIT_MMIO_WRITE" = exit::MMIO_WRITE,
        "SVM_VMGEXIT_NMI_COMPLETE" = exit::NMI_COMPLETE,
        "SVM_VMGEXIT_AP_HLT_LOOP" = exit::AP_RESET_HOLD,
        "SVM_VMGEXIT_AP_JUMP_TABLE" = exit::AP_JUMP_TABLE,
        "SVM_VMGEXIT_PSC" = exit::PAGE_STATE_CHANGE,
        "SVM_VMGEXIT_GUEST_REQUEST" = exit::GUEST_REQUEST,
        "SVM_VMGEXIT_EXT_GUEST_REQUEST" = exit::EXTENDED_GUEST_REQUEST,
        "SVM_VMGEXIT_AP_CREATION" = exit::AP_CREATION,
        "SVM_VMGEXIT_SNP_RUN_VMPL" = exit::RUN_VMPL,
        "SVM_VMGEXIT_HV_FEATURES" = exit::HYPERVISOR_FEATURES,
        "SVM_VMGEXIT_TERM_REQUEST" = exit::TERMINATION_REQUEST,
        "SVM_VMGEXIT_UNSUPPORTED_EVENT" = exit::UNSUPPORTED_EVENT,
        "SVM_VMGEXIT_AP_CREATE_ON_INIT" = ap_creation::CREATE_ON_INIT,
        "SVM_VMGEXIT_AP_CREATE" = ap_creation::CREATE,
        "SVM_VMGEXIT_AP_DESTROY" = ap_creation::DESTROY,
        "SVM_IOIO_TYPE_MASK" = ioio::IN,
        "SVM_IOIO_STR_MASK" = ioio::STRING,
        "SVM_IOIO_REP_MASK" = ioio::REPEAT,
        "SVM_IOIO_SIZE_MASK" = ioio::SIZE_8 | ioio::SIZE_16 | ioio::SIZE_32,
        "GHCB_ERR_NOT_REGISTERED" = malformed::NOT_REGISTERED,
        "GHCB_ERR_INVALID_USAGE" = malformed::INVALID_USAGE,
        "GHCB_ERR_INVALID_SCRATCH_AREA" = malformed::INVALID_SCRATCH_AREA,
        "GHCB_ERR_MISSING_INPUT" = malformed::MISSING_INPUT,
        "GHCB_ERR_INVALID_INPUT" = malformed::INVALID_INPUT,
        "GHCB_ERR_INVALID_EVENT" = malformed::INVALID_EVENT,
        "GHCB_HV_FT_SNP" = hypervisor_features::SNP,
        "GHCB_HV_FT_SNP_AP_CREATION" = hypervisor_features::AP_CREATION,
        "GHCB_HV_FT_SNP_MULTI_VMPL" = hypervisor_features::MULTI_VMPL,
        "SNP_GUEST_VMM_ERR(SNP_GUEST_VMM_ERR_INVALID_LEN)" = guest_request::INVALID_LENGTH,
        "SNP_GUEST_VMM_ERR(SNP_GUEST_VMM_ERR_BUSY)" = guest_request::BUSY,
        "GHCB_MSR_INFO_MASK" = msr::CODE_MASK,
        "GHCB_MSR_SEV_INFO_RESP" = msr::SEV_INFO_RESPONSE,
        "GHCB_MSR_SEV_INFO_REQ" = msr::SEV_INFO_REQUEST,
        "GHCB_MSR_CPUID_REQ" = msr::CPUID_REQUEST,
        "GHCB_MSR_CPUID_RESP" = msr::CPUID_RESPONSE,
        "GHCB_MSR_PREF_GPA_REQ" = msr::PREFERRED_GHCB_REQUEST,
        "GHCB_MSR_PREF_GPA_RESP" = msr::PREFERRED_GHCB_RESPONSE,
        "GHCB_MSR_REG_GPA_REQ" = msr::REGISTER_GHCB_REQUEST,
        "GHCB_MSR_REG_GPA_RESP" = msr::REGISTER_GHCB_RESPONSE,
        "GHCB_MSR_PSC_REQ_GFN(~0ULL, 0)" = msr::ADDRESS_MASK | msr::PAGE_STATE_REQUEST,
        "GHCB_MSR_PSC_RESP" = msr::PAGE_STATE_RESPONSE,
        "GHCB_MSR_VMPL_REQ" = msr::RUN_VMPL_REQUEST,
        "GHCB_MSR_VMPL_RESP" = msr::RUN_VMPL_RESPONSE,
        "GHCB_MSR_HV_FT_REQ" = msr::FEATURES_REQUEST,
        "GHCB_MSR_HV_FT_RESP" = msr::FEATURES_RESPONSE,
        "GHCB_MSR_TERM_REQ" = msr::TERMINATION_REQUEST,
        "VMGEXIT_PSC_MAX_COUNT" = psc::MAX_ENTRIES,
        "VMGEXIT_PSC_OP_PRIVATE" = psc::operation::PRIVATE,
        "VMGEXIT_PSC_OP_SHARED" = psc::operation::SHARED,
        "VMGEXIT_PSC_ERROR_INVALID_HDR" = psc::error::INVALID_HEADER,
        "VMGEXIT_PSC_ERROR_INVALID_ENTRY" = psc::error::INVALID_ENTRY,
        "VMGEXIT_PSC_ERROR_GENERIC" = psc::error::GENERIC,
    }
}

fn other_constants() {
    let status = |feature: u64| feature << snp::SEV_STATUS_FEATURES_SHIFT;
    values! {
        "MSR_AMD64_SEV_ES_GHCB" = snp::MSR_GHCB,
        "MSR_AMD64_SEV" = snp::MSR_SEV_STATUS,
        "MSR_AMD64_SEV_ENABLED" = snp::SEV_STATUS_SEV,
        "MSR_AMD64_SEV_ES_ENABLED" = snp::SEV_STATUS_ES,
        "MSR_AMD64_SEV_SNP_ENABLED" = status(features::SNP_ACTIVE),
        "MSR_AMD64_SNP_RESTRICTED_INJ" = status(features::RESTRICTED_INJECTION),
        "MSR_AMD64_SNP_DEBUG_SWAP" = status(features::DEBUG_SWAP),
        "EFER_SVME" = vmsa::EFER_SVME,
        "X86_TRAP_VC" = snp::VECTOR_VC,
        "RMP_PG_SIZE_4K" = rmp::SIZE_4K,
        "RMP_PG_SIZE_2M" = rmp::SIZE_2M,
        "PVALIDATE_FAIL_SIZEMISMATCH" = rmp::FAIL_SIZEMISMATCH,
        "RMPADJUST_VMSA_PAGE_BIT" = rmp::adjust::VMSA,
        "SNP_AEAD_AES_256_GCM" = message::ALGORITHM_AES_256_GCM,
        "SNP_MSG_KEY_REQ" = kind::KEY_REQUEST,
        "SNP_MSG_KEY_RSP" = kind::KEY_RESPONSE,
        "SNP_MSG_REPORT_REQ" = kind::REPORT_REQUEST,
        "SNP_MSG_REPORT_RSP" = kind::REPORT_RESPONSE,
        "SVSM_CORE_REMAP_CA" = core_call::REMAP_CA,
        "SVSM_CORE_PVALIDATE" = core_call::PVALIDATE,
        "SVSM_CORE_CREATE_VCPU" = core_call::CREATE_VCPU,
        "SVSM_CORE_DELETE_VCPU" = core_call::DELETE_VCPU,
        "SVSM_ATTEST_CALL(0) >> 32" = svsm::PROTOCOL_ATTESTATION,
        "SVSM_ERR_INCOMPLETE" = result::INCOMPLETE,
        "SVSM_ERR_UNSUPPORTED_PROTOCOL" = result::UNSUPPORTED_PROTOCOL,
        "SVSM_ERR_UNSUPPORTED_CALL" = result::UNSUPPORTED_CALL,
        "SVSM_ERR_INVALID_ADDRESS" = result::INVALID_ADDRESS,
        "SVSM_ERR_INVALID_FORMAT" = result::INVALID_FORMAT,
        "SVSM_ERR_INVALID_PARAMETER" = result::INVALID_PARAMETER,
        "SVSM_ERR_INVALID_REQUEST" = result::INVALID_REQUEST,
        "SVSM_ERR_BUSY" = result::BUSY,
        "SVSM_PVALIDATE_FAIL_SIZEMISMATCH" = result::PROTOCOL_BASE + u64::from(rmp::FAIL_SIZEMISMATCH),
    }
}
