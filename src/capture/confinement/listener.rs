//! The kernel's side: a filter that stops some system calls, and the descriptor through which they are answered.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// A system call to stop. With the position of an argument and some flags, it is stopped only if one of those is set.
pub type Watched = (libc::c_long, Option<(u8, &'static [libc::c_int])>);

pub struct Listener(OwnedFd);

/// A call that waits for our answer.
pub struct Stopped {
    pub thread: u32,
    pub number: libc::c_long,
    pub arguments: [u64; 6],
}

fn program(watched: &[Watched]) -> Result<BpfProgram, seccompiler::BackendError> {
    let mut rules = BTreeMap::new();
    for (number, flags) in watched {
        let mut alternatives = Vec::new();
        if let Some((position, flags)) = flags {
            for flag in flags.iter().map(|flag| *flag as u64) {
                let is_set = SeccompCondition::new(
                    *position,
                    SeccompCmpArgLen::Dword,
                    SeccompCmpOp::MaskedEq(flag),
                    flag,
                )?;
                alternatives.push(SeccompRule::new(vec![is_set])?);
            }
        }
        rules.insert(*number, alternatives);
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    let mut program = BpfProgram::try_from(SeccompFilter::new(
        rules,
        SeccompAction::Allow,
        SeccompAction::Trace(0),
        architecture,
    )?)?;
    // The library has no action for a notification, so one that is otherwise unused stands for it.
    for instruction in &mut program {
        if u32::from(instruction.code) == libc::BPF_RET | libc::BPF_K
            && instruction.k == libc::SECCOMP_RET_TRACE
        {
            instruction.k = libc::SECCOMP_RET_USER_NOTIF;
        }
    }
    Ok(program)
}

impl Listener {
    /// Once it is dropped, each watched call of the thread and its children fails.
    pub fn for_this_thread(watched: &[Watched]) -> io::Result<Self> {
        let mut program = program(watched).map_err(io::Error::other)?;
        let filter = libc::sock_fprog {
            len: program.len() as u16,
            filter: program.as_mut_ptr().cast(),
        };
        rustix::thread::set_no_new_privs(true)?;
        let (mode, flags) = (
            libc::SECCOMP_SET_MODE_FILTER,
            libc::SECCOMP_FILTER_FLAG_NEW_LISTENER,
        );
        // SAFETY: the kernel only reads the program, which outlives the call.
        let descriptor =
            unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const filter) };
        if descriptor <= 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the kernel has just made this descriptor for us.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(descriptor as i32) }))
    }

    /// A kernel that can let a call go on takes that flag, and then finds that no call waits.
    pub fn check_support(&self) -> io::Result<()> {
        match self.answer(0, None) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// `judge` gives the error with which a call fails, or nothing to let it go on.
    pub fn answer_for_ever(&self, mut judge: impl FnMut(&Stopped) -> Option<i32>) {
        loop {
            // SAFETY: it is plain numbers, which the kernel wants zeroed.
            let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: the request fills in a value of this type.
            if unsafe {
                libc::ioctl(
                    self.0.as_raw_fd(),
                    libc::SECCOMP_IOCTL_NOTIF_RECV,
                    &raw mut notification,
                )
            } != 0
            {
                match io::Error::last_os_error().kind() {
                    // A signal has reached us or the caller.
                    io::ErrorKind::Interrupted | io::ErrorKind::NotFound => continue,
                    _ => return,
                }
            }
            let libc::seccomp_notif { id, pid, data, .. } = notification;
            // This fails only if the caller has been interrupted or has ended.
            let _ = self.answer(
                id,
                judge(&Stopped {
                    thread: pid,
                    number: data.nr.into(),
                    arguments: data.args,
                }),
            );
        }
    }

    fn answer(&self, id: u64, error_number: Option<i32>) -> io::Result<()> {
        let flags = if error_number.is_some() {
            0
        } else {
            libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32
        };
        let mut response = libc::seccomp_notif_resp {
            id,
            val: 0,
            error: -error_number.unwrap_or(0),
            flags,
        };
        // SAFETY: the request reads a value of this type.
        let result = unsafe {
            libc::ioctl(
                self.0.as_raw_fd(),
                libc::SECCOMP_IOCTL_NOTIF_SEND,
                &raw mut response,
            )
        };
        if result == 0 {
            Ok(())
        } else {
            Err(io::Error::last_os_error())
        }
    }
}
