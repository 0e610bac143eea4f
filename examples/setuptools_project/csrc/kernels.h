// Each function changes one value in device memory.
#pragma once

void launch_scale(float* value, float factor);
void launch_round_to_fp8(float* value);
