#![allow(dead_code)]
mod card; mod change; mod ledger; mod rehearsal; mod sql;
fn main() -> anyhow::Result<()> {
    let a: Vec<String> = std::env::args().collect();
    if a[1] == "__engine" { return rehearsal::engine::run_child(&a[2]); }
    let t = std::time::Instant::now();
    let es = rehearsal::engine::Engines::find(a.get(2).map(|s| s.as_str()))?;
    let e = rehearsal::engine::Engine::start(es.choose(None).unwrap())?;
    println!("{:?} {:?}", e.socket_directory, t.elapsed());
    std::process::Command::new("sh").arg("-c").arg(&a[1]).env("PGHOST", &e.socket_directory).env("PGUSER","postgres").status()?;
    println!("{:?}", t.elapsed());
    drop(e);
    println!("{:?}", t.elapsed());
    Ok(())
}
