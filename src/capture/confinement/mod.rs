//! Keeps a command from every database but ours.
//!
//! The kernel stops each call that connects, or that may change a file, until we have looked at it (seccomp's user
//! notification). That needs no privilege, and unlike a rule for a directory it tells `db.sqlite3` from the log beside it.
//! It guards against a command that is set up for another database, and not against code that is written to get out.

#[cfg(target_os = "linux")]
mod calls;
#[cfg(target_os = "linux")]
mod listener;
#[cfg(target_os = "linux")]
mod policy;

use std::time::SystemTime;

use anyhow::{Context, Result};

/// Fails unless this machine can confine a command.
pub fn check() -> Result<()> {
    let tried = std::thread::spawn(|| try_on_this_thread().map_err(anyhow::Error::from)).join();
    tried.unwrap_or_else(|fault| std::panic::resume_unwind(fault)).context(
        "this machine cannot keep the command from reaching another database, which takes Linux 5.5 with seccomp. If its \
         settings name no database but the one in DATABASE_URL, you can choose to run it anyway with --unconfined",
    )
}

#[cfg(target_os = "linux")]
fn try_on_this_thread() -> std::io::Result<()> {
    // With these values of Yama's setting, a process may not read what its children pass to the kernel.
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    if scope.trim() == "3" || scope.trim() == "2" && !rustix::process::geteuid().is_root() {
        return Err(std::io::Error::other(
            "kernel.yama.ptrace_scope hides a child's memory",
        ));
    }
    std::fs::File::open("/proc/self/mem")?;
    listener::Listener::for_this_thread(&calls::watched())?.check_support()
}

/// Confines this thread, and the processes that it starts, to our database on this port of loopback and to those that have
/// been made since `start`.
#[cfg(target_os = "linux")]
pub fn confine_this_thread(port: u16, start: SystemTime) -> Result<()> {
    use std::collections::BTreeSet;

    // A thread that was started afterwards would be confined too, and would wait for its own answers.
    let (sender, receiver) = std::sync::mpsc::channel::<listener::Listener>();
    let mut policy = policy::Policy::new(port, start);
    std::thread::spawn(move || {
        let Ok(listener) = receiver.recv() else {
            return;
        };
        let mut reported = BTreeSet::new();
        listener.answer_for_ever(|stopped| {
            let refusal = policy.judge(calls::read(stopped)).err()?;
            if let Some(action) = refusal
                .action
                .filter(|action| reported.insert(action.clone()))
            {
                eprintln!("sqlvouch: The command was kept from {action}.");
            }
            Some(refusal.error_number)
        });
    });
    sender
        .send(listener::Listener::for_this_thread(&calls::watched())?)
        .context("nothing answers the command's calls")
}

#[cfg(not(target_os = "linux"))]
fn try_on_this_thread() -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}

#[cfg(not(target_os = "linux"))]
pub fn confine_this_thread(_: u16, _: SystemTime) -> Result<()> {
    check()
}
