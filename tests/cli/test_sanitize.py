"""What of scripts/sanitize can be held without a GPU."""


def test_the_sanitizers_workload_reaches_every_cubin(gemmsmith, root):
    workload = root / "configs" / "workloads" / "sanitize.json"
    rows = gemmsmith.json("explain", workload, "--device", "h100", "--backend", "registry")
    accepted = [candidate for row in rows for candidate in row["candidates"] if candidate["accepted"]]
    launched = {launch["kernel"] for candidate in accepted for launch in candidate["launches"]}
    built = {row["cubin"] for row in gemmsmith.json("list", "--where", "arch=sm_90*")}
    made_by_test_data = {cubin for cubin in built if cubin in ("pack", "lossless_pack") or cubin.startswith("verify")}
    assert launched == built - made_by_test_data - {"lossless_unpack"}  # which no product launches
