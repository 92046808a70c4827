import pandas as pd
import pytest

from rlinfer import RLInferError
from rlinfer.diabetes import read_ohio, read_t1d_uom, trajectories

OHIO = """<patient id="1" weight="99">
<glucose_level><event ts="07-12-2021 08:00:00" value="101"/>
  <event ts="07-12-2021 08:05:00" value=" "/></glucose_level>
<finger_stick><event ts="07-12-2021 08:00:00" value="500"/></finger_stick>
<basal><event ts="07-12-2021 00:00:00" value="0.7"/></basal>
<temp_basal><event ts_begin="07-12-2021 09:00:00" ts_end="07-12-2021 09:30:00" value="0"/>
</temp_basal>
<bolus>
  <event ts_begin="07-12-2021 10:00:00" ts_end="07-12-2021 10:02:00" type="normal" dose="2"/>
  <event ts_begin="07-12-2021 10:30:00" ts_end="07-12-2021 11:30:00" type="square dual" dose="3"/>
</bolus>
<meal/>
</patient>"""
UOM = {
    "Glucose Data/UoMGlucose01.csv": "bg_ts,value\r\n01/10/2023 00:04,10\r\n",
    "Insulin/Basal/UoMBasal01.csv": "\ufeffbasal_ts,basal_dose,insulin_kind,,\r\n"
    "01/10/2023 01:00,1.725,R,,\r\n01/10/2023 02:00,24,L,,\r\n",
    "Insulin/Bolus/UoMBolus01.csv": "bolus_ts,bolus_dose\n01/10/2023 03:00,\n",
    "UoMNutrition01.csv": "meal_ts,meal_tag,carbs_g\n"
    ' 01/10/2023 04:00,"Tea, toast",30\n02/10/2023,"tea, Toast",40\n',
}


def ohio(folder, text, name="1-ws-training.xml", **options):
    (folder / name).write_text(text, encoding="utf-8")
    return read_ohio(folder, **options)


def uom(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return read_t1d_uom(folder)


def test_ohio(tmp_path):
    events = ohio(tmp_path, OHIO)
    assert set(events["patient"]) == {"1"}
    assert set(events["time"].dt.month) == {12}
    assert list(events["kind"]) == ["basal", "glucose", "glucose", "temp_basal", "bolus", "bolus"]
    assert list(events["value"].fillna(-1)) == [0.7, 101, -1, 0, 2, 3]
    assert list(events["end"].dropna().dt.strftime("%H:%M")) == ["09:30", "11:30"]


def test_an_event_in_both_ohio_files_counts_once(tmp_path):
    ohio(tmp_path, OHIO)
    report = trajectories(ohio(tmp_path, OHIO, "1-ws-testing.xml")).report
    assert report.loc[report["problem"] == "an exact repeat", "count"].sum() == 6


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (OHIO[:-30], "well-formed"),
        ('<!DOCTYPE patient [<!ENTITY a "1">]><patient id="&a;"/>', "entities"),
        ("<html/>", "root is <html>"),
        ('<patient id="1"><meal/></patient>', "no event"),
        (OHIO.replace("07-12-2021 08:00", "12-31-2021 08:00"), "'12-31-2021 08:00:00' should"),
        (OHIO.replace('"0.7"', '"0,7"'), "'0,7' should be a number"),
        (OHIO.replace("dose=", "units="), "bolus events lack"),
        (OHIO + " " * 2000, "limit of 2,000 bytes"),
    ],
    ids=range(9),
)
def test_a_bad_ohio_file_is_refused(tmp_path, text, message):
    with pytest.raises(RLInferError, match=message):
        ohio(tmp_path, text, max_bytes=2000)


@pytest.mark.filterwarnings("error")
def test_t1d_uom(tmp_path):
    events = uom(tmp_path, UOM)
    assert set(events["patient"]) == {"01"}
    assert list(events["kind"]) == ["glucose", "basal", "basal_injection", "bolus", "meal", "meal"]
    assert list(events["value"].fillna(-1)) == pytest.approx([180.16, 1.725, 24, -1, 30, 40])
    assert events["time"].iloc[0] == pd.Timestamp("2023-10-01 00:04")
    assert pd.isna(events["time"].iloc[-1]), "a date alone is not midnight"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("UoMGlucose1.csv", "bg_ts,value\n10/31/2023 00:04,10\n", "day first"),
        ("UoMGlucose1.csv", "bg_ts,value\n01/10/2023 00:04,HIGH\n", "'HIGH' should be a number"),
        ("UoMGlucose1.csv", "bg_ts,mmol\n01/10/2023 00:04,10\n", "no column named 'value'"),
        ("UoMBasal1.csv", "basal_ts,basal_dose,insulin_kind\n01/10/2023 00:04,1,X\n", "not 'X'"),
        ("notes.csv", "a,b\n1,2\n", "holds no file like"),
    ],
)
def test_a_bad_t1d_uom_folder_is_refused(tmp_path, name, text, message):
    with pytest.raises(RLInferError, match=message):
        uom(tmp_path, {name: text})


def test_every_real_t1d_uom_record_is_read(outside_data):
    folder = outside_data / "t1d_uom" / "Nutrition Data"
    events = read_t1d_uom(folder)
    meals = pd.concat(map(pd.read_csv, folder.glob("*.csv")))
    assert len(events) == len(meals)
    assert events["value"].sum() == pytest.approx(meals["carbs_g"].sum())
