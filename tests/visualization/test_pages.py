import subprocess
import sys

import jinja2
import numpy as np
import pytest

from lookonce.visualization.charts import ChartSeries
from lookonce.visualization.pages import render_page


def test_undefined_template_variable_is_an_error():
    with pytest.raises(jinja2.UndefinedError, match="entries"):
        render_page("evaluation/templates/report.html")


def test_jinja2_is_imported_lazily():
    program = "import sys, lookonce.evaluation.report; print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    module_names = process.stdout.split()
    assert "lookonce.visualization.pages" in module_names
    assert "jinja2" not in module_names


def test_chart_series_flips_y_axis_and_skips_nan():
    series = ChartSeries("loss", "primary", np.array([0, 0.5, 1]), np.array([0, np.nan, 1]))
    assert series.format_points(left=10, top=20, width=100, height=50) == "10.0,70.0 110.0,20.0"
