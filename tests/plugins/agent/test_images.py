"""Images that are past a model's limits, or that its server refuses."""

import asyncio
import base64
import io
import json
import random
import struct
import zlib
from itertools import pairwise

import PIL.Image
import pytest

from rig.agent import failure, log_of, logged, middleware, run
from rig.protocols import reply
from rig.server import calls, fails, parallel_calls, says
from rig.vendors import VENDORS
from seamline import Harness
from seamline.llm import Image, Text
from seamline_plugins.agent.image_fallback import scaling
from seamline_plugins.agent.image_fallback.scaling import Bounds, scale_images

ENTRY = "openai-chat.routes.adhoc.models.test-model"
REFUSAL = fails(400, "the image cannot be processed")
WITHOUT_THE_ROW = "image-fallback.disabled=true"


def file_of(picture, format="png", **options):
    picture.save(out := io.BytesIO(), format, **options)
    return out.getvalue()


def image(picture, format="png", **options):
    return Image(f"image/{format}", base64.b64encode(file_of(picture, format, **options)).decode())


def plain(width, height, colour="red", mode="RGB"):
    return PIL.Image.new(mode, (width, height), colour)


def noise(width, height, seed=0):
    return PIL.Image.frombytes("RGB", (width, height), random.Random(seed).randbytes(3 * width * height))


def claiming(width, height):
    """Return a tiny PNG whose header claims this size."""
    data = bytearray(file_of(plain(1, 1)))
    data[16:24] = struct.pack(">II", width, height)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def opened(data):
    return PIL.Image.open(io.BytesIO(base64.b64decode(data)))


def sent(request):
    """Return the base64 of each image in a Chat Completions request."""
    parts = [part for each in request["messages"] if isinstance(each["content"], list) for part in each["content"]]
    return [part["image_url"]["url"].partition(",")[2] for part in parts if "image_url" in part]


def sizes(request):
    return [opened(data).size for data in sent(request)]


def limits(**fields):
    return [f"{ENTRY}.image_limits={json.dumps(fields)}"]


def refusing(is_bad, *replies, refusal=REFUSAL):
    """Return a server that refuses each request whose images are bad, and otherwise sends the replies in order."""
    waiting = list(replies)
    return lambda request: refusal if is_bad(sizes(request)) else waiting.pop(0) if waiting else says("done")


def reads(box, *pictures):
    for number, picture in enumerate(pictures):
        box.write(f"{number}.png", file_of(picture))
    return [calls("read", id=f"c{number}", path=f"{number}.png") for number in range(len(pictures))]


def breaks(requests):
    """Count the requests that do not begin with the request before."""
    lists = [request["messages"] for request in requests]
    return sum(later[: len(earlier)] != earlier for earlier, later in pairwise(lists))


@pytest.mark.parametrize("name", ["anthropic", "bedrock"])
async def test_a_tall_image_is_scaled_once_and_the_log_has_what_the_model_saw(model, caplog, name):
    model.script(reply(VENDORS[name].protocol, "A page."))
    keywords = VENDORS[name].keywords(model) | {"set": "agent-loop.cache=off"}
    id = (await run([Text("What is this?"), image(plain(100, 10_000))], **keywords)).session_id
    await run("And now?", resume=id, **keywords)
    [replaced] = logged(id, "history/replace")
    _, copy, note = replaced["messages"][0]["content"]
    assert opened(copy["data"]).size == (80, 8000)
    assert note["text"] == "[The image was scaled from 100x10000 to 80x8000 pixels.]"
    assert copy["data"] in str(model.requests[0]) and not breaks(model.requests)
    assert caplog.text.count("scaled from 100x10000") == 1
    assert not any("messages" in each for each in logged(id, "request/sent"))


async def test_an_image_within_the_limits_is_sent_byte_for_byte(model):
    result = await run([given := image(plain(10, 8000))], **model.keywords)
    assert sent(model.requests[0]) == [given.data]
    assert not logged(result.session_id, "history/replace")


async def test_a_large_file_that_a_tool_reads_keeps_its_pixels_in_fewer_bytes(box, model):
    model.script(*reads(box, noise(1400, 1300)), says("done"))
    assert (box.work / "0.png").stat().st_size > 5_000_000
    await run(**model.keywords)
    [data] = sent(model.requests[1])
    assert len(data) <= 5_000_000 and opened(data).size == (1400, 1300)


async def test_a_format_that_the_model_lacks_is_converted_and_a_wrong_label_is_corrected(model):
    moving = image(plain(9, 9), "gif", save_all=True, append_images=[plain(9, 9, "blue")])
    photo = image(plain(9, 9), "jpeg")
    task = [moving, image(plain(9, 9), "bmp"), image(plain(9, 9), "webp"), Image("image/png", photo.data)]
    await run(task, **model.keywords, set=limits(formats=["png", "jpeg"]))
    assert [opened(data).format for data in sent(model.requests[0])] == ["PNG", "PNG", "PNG", "JPEG"]
    assert f"data:image/jpeg;base64,{photo.data}" in str(model.requests[0])
    assert "Only the first frame" in str(model.requests[0])


async def test_the_lower_limit_of_many_images_applies_only_beyond_twenty(model):
    id = (await run([image(plain(3000, 3))] * 20, **model.keywords)).session_id
    for _ in range(2):
        await run([image(plain(3000, 3))], resume=id, **model.keywords)
    assert [set(sizes(request)) for request in model.requests] == [{(3000, 3)}, {(2000, 2)}, {(2000, 2)}]
    assert breaks(model.requests) == 1


async def test_past_the_count_the_oldest_images_of_tools_make_room_for_several(box, model):
    model.script(*reads(box, *(plain(width, 1) for width in range(1, 7))), says("done"))
    await run([image(plain(9, 1))], **model.keywords, set=limits(count=4))
    widths = [[width for width, _ in sizes(request)] for request in model.requests]
    assert widths[3:] == [[9, 1, 2, 3], [9, 4], [9, 4, 5], [9, 4, 5, 6]]
    assert breaks(model.requests) == 1 and "at most 4 images" in str(model.requests[-1])


async def test_images_that_are_too_large_together_are_all_kept(box, model):
    model.script(*reads(box, *(noise(200, 200, seed) for seed in range(5))), says("done"))
    await run(**model.keywords, set=limits(total_bytes=400_000))
    assert all(sum(map(len, sent(request))) * 3 // 4 <= 400_000 for request in model.requests)
    assert len(sent(model.requests[-1])) == 5 and breaks(model.requests) == 1


@pytest.mark.parametrize(("width", "height"), [(60_000, 60_000), (1, 100_000_000)])
async def test_a_decompression_bomb_is_left_out_undecoded(box, model, width, height):
    box.write("bomb.png", claiming(width, height))
    model.script(calls("read", path="bomb.png"), says("done"))
    await run(**model.keywords)
    assert f"{width}x{height} pixels are too many" in model.tool_result() and not sent(model.requests[1])


async def test_a_worker_that_runs_out_of_time_is_started_again_for_the_next_image(monkeypatch):
    monkeypatch.setattr(scaling, "MAX_SECONDS", 0.000001)
    outcomes = await scale_images([image(plain(200, 200))] * 2, Bounds(100, 10_000, ("png",)))
    assert [outcome.problem for outcome in outcomes] == ["scaling it took too much time or memory"] * 2


async def test_read_shows_a_format_that_no_vendor_takes(box, model):
    formats = "bmp", "tiff", "avif"
    for format in formats:
        box.write(f"scan.{format}", file_of(plain(9, 9), format))
    model.script(parallel_calls(*(("read", {"path": f"scan.{format}"}) for format in formats)), says("done"))
    await run(**model.keywords)
    assert [opened(data).format for data in sent(model.requests[1])] == ["PNG"] * 3


async def test_a_session_that_an_image_has_stuck_goes_on_with_the_image(model):
    model.script(refusing(lambda found: any(height > 8000 for _, height in found)))
    id = (await failure([image(plain(100, 10_000))], **model.keywords, set=WITHOUT_THE_ROW)).result.session_id
    await failure("Hello?", resume=id, **model.keywords, set=WITHOUT_THE_ROW)
    await run("Hello?", resume=id, **model.keywords)
    assert sizes(model.requests[2]) == [(80, 8000)]


async def test_a_server_with_lower_limits_gets_a_smaller_copy_of_the_new_image_alone(box, model):
    first, second = reads(box, plain(1800, 9), plain(3136, 8))
    model.script(refusing(lambda found: any(width > 2000 for width, _ in found), first, second))
    await run(**model.keywords)
    assert sizes(model.requests[-1]) == [(1800, 9), (1568, 4)]


@pytest.mark.parametrize("words", ["cannot process the image", "invalid argument", "image blocked by content filter"])
async def test_a_refused_image_of_the_user_fails_its_own_turn_and_no_other(model, caplog, words):
    model.script(refusing(lambda found: (7, 7) in found, refusal=fails(400, words)))
    id = (await run([image(plain(5, 5))], **model.keywords)).session_id
    failed = await failure([Text("Look."), image(plain(7, 7))], resume=id, **model.keywords)
    assert ("Later turns go on" in str(failed)) == ("image" in words)
    await run([image(plain(6, 6))], resume=id, **model.keywords)
    assert sizes(model.requests[-1]) == [(5, 5), (6, 6)] and "the model refused it" in caplog.text
    model.script(says("done"))
    await run(resume=id, **model.keywords)
    assert sizes(model.requests[0]) == [(5, 5), (6, 6)]


@pytest.mark.parametrize("has_replied", [False, True])
async def test_a_remedy_that_is_cancelled_lasts_only_if_it_has_helped(box, model, caplog, has_replied):
    async def cancel(step, next):
        if step.number == 2 and not step.request.messages[-1].images:
            if has_replied:
                await next(step)
            raise asyncio.CancelledError
        return await next(step)

    model.script(refusing(bool, *reads(box, plain(5, 5))))
    id = (await failure(**model.keywords, plugins=[middleware("agent/step", cancel)])).result.session_id
    last = logged(id, "history/replace")[-1]
    assert ("left out" in json.dumps(last)) == ("left out" in caplog.text) == has_replied


async def test_a_server_that_takes_no_images_is_asked_once_and_gets_no_copy(model):
    model.script(fails(500, "image input is not supported - hint: you may need to provide the mmproj"))
    assert (await failure([image(plain(3000, 3))], **model.keywords)).code == "BAD_REQUEST"
    assert len(model.requests) == 1


async def test_an_image_that_only_an_earlier_model_accepted_is_suspected(model):
    id = (await run([image(plain(5, 5))], **model.keywords)).session_id
    model.script(refusing(bool, refusal=fails(400, "content must be a string")))
    await failure(resume=id, **model.keywords)
    assert (await run(resume=id, **model.keywords | {"model": "other"})).text == "done"


async def test_a_server_that_takes_fewer_images_still_gets_the_newest(box, model):
    refusal = fails(400, "At most 1 image(s) may be provided in one request.")
    model.script(refusing(lambda found: len(found) > 1, *reads(box, plain(1, 1), plain(2, 2)), refusal=refusal))
    await run(**model.keywords)
    assert sizes(model.requests[-1]) == [(2, 2)]


async def test_a_request_of_too_many_bytes_gets_smaller_images_and_no_summary(model):
    model.script(lambda request: fails(413, "Too large") if len(str(request)) > 1_000_000 else says("done"))
    await run([image(noise(600, 600))], **model.keywords)
    assert [sizes(request) for request in model.requests] == [[(600, 600)]] * 2


async def test_a_summary_keeps_the_copy_of_the_tasks_image_once(box, model):
    box.write("long.txt", "a few words\n" * 1500)
    replies = calls("read", path="long.txt"), fails(400, "context length exceeded"), says("Notes."), says("done")
    model.script(*replies)
    result = await run([Text("Look."), image(plain(100, 10_000))], **model.keywords)
    assert "Notes." in str(model.requests[-1]) and sizes(model.requests[-1]) == [(80, 8000)]
    assert len(logged(result.session_id, "image/fit")) == 1


async def test_a_replay_uses_the_recorded_copies_whatever_the_limits_are_now(box, model):
    model.script(refusing(lambda found: any(w > 2000 or w == 7 for w, _ in found), *reads(box, plain(7, 7))))
    async with Harness(**model.keywords, set=limits(side=3000)) as harness:
        id = (await harness.run([Text("Look."), image(plain(9000, 9))])).session_id
        await harness.run([image(plain(8, 4000))], resume=id)
    assert len(logged(id, "image/fit")) == 3
    box.run("sessions", "replay", id)
    # A log from before images were fitted has no such events, and its images were sent as they were.
    model.script(says("done"))
    id = (await run([image(plain(9000, 9))], **model.keywords, set=WITHOUT_THE_ROW)).session_id
    assert b"image/fit" not in log_of(id).read_bytes()
    box.run("sessions", "replay", id)


async def test_a_copy_looks_like_its_image():
    turned = plain(200, 100)
    (tags := turned.getexif())[0x0112] = 6
    clear = noise(100, 100).convert("RGBA")
    clear.putalpha(0)
    images = [image(turned, "jpeg", exif=tags), image(clear), image(plain(200, 200, 0x8000, "I;16"))]
    outcomes = await scale_images(images, Bounds(100, 10_000, ("jpeg",)))
    upright, white, grey = (opened(outcome.copy.data) for outcome in outcomes)
    assert upright.size == (50, 100) and "from 100x200 to 50x100" in outcomes[0].note
    assert (white.getpixel((9, 9)), grey.getpixel((9, 9))) == ((255, 255, 255), 128)


@pytest.mark.parametrize("formats", [("png", "jpeg"), ("webp",), ("gif",)])
async def test_any_image_ends_within_its_bounds_and_the_same_way_each_time(formats):
    chance, bounds = random.Random(1), Bounds(150, 10_000, formats)
    modes = {"png": "1 L LA P RGB RGBA", "jpeg": "L RGB CMYK", "gif": "P", "webp": "RGBA", "tiff": "CMYK F", "bmp": "P"}
    whole = [
        image(noise(chance.choice([1, 90, 400]), chance.choice([1, 140, 300])).convert(mode), format)
        for format, names in modes.items()
        for mode in names.split()
    ]
    cut = [Image(each.media_type, each.data[: chance.randrange(len(each.data))]) for each in whole]
    outcomes = await scale_images(whole + cut, bounds)
    assert outcomes == await scale_images(whole + cut, bounds)
    for given, outcome in zip(whole, outcomes, strict=False):
        final = outcome.copy or given
        assert not outcome.problem and final.media_type[6:] == opened(final.data).format.lower() in formats
        assert max(opened(final.data).size) <= 150 and len(base64.b64decode(final.data)) <= 10_000
