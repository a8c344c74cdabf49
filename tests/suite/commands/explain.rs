//! `tfgpu explain`.

use crate::support::*;

/// Two GPUs, of which the first is mostly in use outside tfgpu.
fn host() -> Host {
    let mut host = Host::new(2);
    host.change(|scenario| scenario.cards[0].ownerless = 70_000);
    host
}

/// Runs `explain`, and checks that it has reserved nothing.
fn explain(flags: &str) -> Outcome {
    let host = host();
    let outcome = host.tfgpu("explain").words(flags).run();
    assert!(!host.path("state").exists());
    outcome
}

#[test]
fn it_gives_the_choice_and_then_each_gpus_room() {
    let expected = concat!(
        "fraction=0.25 would get 19.7GiB of GPU 1\n",
        "  GPU 0    10.8GiB room  68.3GiB is in use outside tfgpu\n",
        "  GPU 1    fits          79.1GiB room\n",
        "because no other GPU fits\n",
    );
    assert_eq!(explain("--fraction 0.25").ok(), expected);
}

#[test]
fn it_exits_as_a_start_would_where_there_is_no_room() {
    assert_has(
        &explain("--count 2").exits(exit::NO_ROOM),
        "no room for 2 whole GPUs",
    );
}

#[test]
fn it_says_when_a_request_would_fall_back_to_the_cpu() {
    assert_has(
        &explain("--count 2 --fallback cpu").ok(),
        "would start with no GPU",
    );
}

#[test]
fn it_refuses_a_gpu_that_the_host_lacks() {
    explain("--devices 7").exits(exit::INVALID);
}

#[test]
fn where_a_cap_is_required_and_impossible_explain_status_and_a_start_agree() {
    let host = Host::new(1);
    host.configure("enforce = 'require'");
    let explained = host.tfgpu("explain --fraction 0.25").run();
    assert_has(&explained.exits(exit::HOST_FAULT), "requires a hard limit");
    host.ask("fraction=0.25").exits(exit::HOST_FAULT);
    assert_has(
        &host.tfgpu("status").ok(),
        "Available now: 1 whole GPU, and no share",
    );
    host.tfgpu("explain --count 1").ok();
    host.grant("count=1");
}

#[test]
fn four_small_jobs_leave_a_whole_gpu_and_it_says_why() {
    let host = Host::new(4);
    let mut jobs = vec![host.job("--memory 4GiB")];
    assert_has(
        &host.tfgpu("explain --memory 4GiB").ok(),
        "because the host is quiet",
    );
    jobs.extend([host.job("--memory 4GiB"), host.job("--memory 4GiB")]);
    assert_has(
        &host.tfgpu("explain --memory 4GiB").ok(),
        "because that keeps idle GPUs whole",
    );
    jobs.push(host.job("--memory 4GiB"));
    assert_has(&host.tfgpu("explain --count 1").ok(), "of GPU 3");
}

#[test]
fn a_request_for_a_whole_gpu_is_not_advised_to_take_the_rest_of_one() {
    let host = Host::new(1);
    let _job = host.job("--memory 4GiB");
    let refusal = host.tfgpu("explain --count 1").run().exits(exit::NO_ROOM);
    assert_has(&refusal, "no GPU is idle");
    assert_has(&refusal, "\nqueue with: tfgpu run --count 1");
}
