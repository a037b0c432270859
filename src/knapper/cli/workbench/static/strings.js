"use strict";
Object.assign(CHINESE, {
  // The frame, and requests.
  "Knapper workbench": "Knapper 工作台", "New build": "新建转换", "Builds": "转换记录", "None yet": "暂无",
  "There is no such build.": "没有这次转换。", "running": "进行中", "failed": "失败", "cancelled": "已取消", "interrupted": "已中断",
  "The workbench doesn't answer. Is `knapper ui` still running?": "工作台没有响应。`knapper ui` 是否仍在运行？",
  "The workbench was restarted. Open the new address that it printed.": "工作台已重启。请打开它输出的新地址。",
  "The workbench failed on this request. Its terminal tells why.": "工作台处理该请求时出错，原因见终端。",
  "The request is too large.": "请求过大。", "The page keeps trying.": "页面会持续重试。", "Loading…": "正在加载…",
  "Cancel": "取消", "Delete": "删除", "Waiting to start…": "等待开始…", "It was cancelled.": "已取消。",
  "The workbench was stopped before this had finished.": "工作台在完成之前被关闭。",
  "The same on the command line": "等效命令", "In the folder {0}:": "在文件夹 {0} 中运行：",

  // Uploads.
  "Choose a file": "选择文件", "Choose files": "选择文件", "Choose a folder": "选择文件夹", "Add files": "添加文件",
  "Add a folder": "添加文件夹", "or drop them here": "或拖到此处", "or drop it here": "或拖到此处",
  "Earlier uploads": "已上传的内容", "Use none": "不使用", "{0} files": "{0} 个文件", "Its files": "所含文件", "Remove": "移除",
  "Uploading {0} of {1}…": "正在上传 {0} / {1}…", "Try again": "重试", "Dismiss": "忽略", "Left out: {0}": "未采用：{0} 个",
  "Delete this upload?": "删除该上传内容？", "None of these files can be used.": "这些文件都无法使用。",
  "The upload was interrupted, so none of it was kept.": "上传中断，未保留任何文件。",
  "The browser can't read what was dropped. Choose it with the button.": "浏览器无法读取拖入的内容。请用按钮选择。",
  "HEIC and AVIF photos can't be read. Save them as JPEG.": "无法读取 HEIC 和 AVIF 图片。请另存为 JPEG。",
  "It is neither a picture nor an array.": "既不是图片，也不是数组。",
  "The new files joined the earlier ones, as parts of one model.": "新文件已作为同一模型的组成部分并入先前的文件。",
  "The list gives {0} sample(s).": "列表给出 {0} 个样本。",
  "The list names files that aren't here, so their lines are skipped: {0}": "列表中的这些文件尚未上传，所在行将被跳过：{0}",

  // The form.
  "1. Model": "1. 模型", "2. Chip and recipe": "2. 芯片与预设", "3. Calibration photos": "3. 校准图片",
  "4. Check and convert": "4. 检查并转换", "These files hold {0} models": "这些文件包含 {0} 个模型", "Choose one": "请选择",
  "ONNX, PyTorch, TensorFlow, TFLite, Caffe, Darknet, MXNet or Paddle. If graph and weights are apart, give both, together or in turn.":
    "支持 ONNX、PyTorch、TensorFlow、TFLite、Caffe、Darknet、MXNet 和 Paddle。结构与权重分开存放时，可一并或先后选择。",
  "About fifty typical photos give an int8 model. Arrays serve too: .npy files, or for several inputs .npz files or a .txt list with its files.":
    "约五十张典型图片即可得到 int8 模型。也可使用数组：.npy 文件；多输入模型则用 .npz 文件，或 .txt 列表及其所列文件。",
  "The chip on your board.": "开发板上的芯片。", "Found from the model's outputs. Check that its mean and std are your model's.": "根据模型的输出识别。请核对其均值和标准差是否与模型相符。",
  "Sets colours, mean and resizing, and decodes the results.": "设定颜色顺序、均值和缩放方式，并解码输出。",
  "Pictures and classes": "图片与类别", "Inputs, outputs and layers": "输入、输出与层", "Quantization": "量化",
  "Automatic": "自动", "yes": "是", "no": "否", "Such as {0}": "例如 {0}", "fast": "快速", "balanced": "均衡", "best": "最佳",
  "stretch": "拉伸", "letterbox": "等比缩放，居中填充", "letterbox-corner": "等比缩放，右下填充", "line": "文本行", "crop": "中心裁剪",
  "Class names": "类别名称", "Calibration photos": "校准图片", "Effort": "优化程度", "Input shapes": "输入形状",
  "Output tensors": "输出张量", "Mean": "均值", "Std": "标准差", "Colour order": "颜色顺序", "Resizing": "缩放方式",
  "Cut the head": "截去检测头", "Split outputs": "拆分输出", "Constant inputs": "常量输入", "State": "状态",
  "Layer placement": "层的运行位置", "Input and output type": "输入输出类型", "Quantized type": "量化类型",
  "Range algorithm": "范围算法", "Time budget": "耗时预算", "Accuracy goal": "精度目标",
  "Fast is plain int8. The others search for accuracy, and take longer.": "快速即普通 int8；其余两档会搜索更高精度，耗时更长。",
  "Subtracted from pixels that run from 0 to 255. A semicolon parts several inputs.": "从 0 到 255 的像素值中减去。多个输入以分号分隔。",
  "Divides them after that, also on the scale of 0 to 255.": "随后除以该值，同样按 0 到 255 的范围。",
  "This looks like a std for pixels from 0 to 1. If so, multiply it and the mean by 255.":
    "这像是针对 0 到 1 像素值的标准差。若是，请将它和均值都乘以 255。",
  "The order that the model expects.": "模型要求的通道顺序。", "How a photo is fitted to the input.": "图片如何适配输入尺寸。",
  "A text file with one name a line, or a YAML file with its names.": "每行一个名称的文本文件，或含 names 的 YAML 文件。",
  "Needed if the model's own are dynamic. For several: a=1x3x32x32 b=1x8": "模型的输入为动态形状时必填。多个输入：a=1x3x32x32 b=1x8",
  "To cut the graph. Separate names with spaces.": "用于截断计算图，多个名称以空格分隔。",
  "Fixes an input's value, and removes the input.": "固定某个输入的值，并去掉该输入。",
  "An output that feeds an input on the next run.": "在下一次运行时作为输入的输出。",
  "Where a layer or an operator runs.": "某一层或某种算子在哪里运行。",
  "Ends a stock YOLO at its raw maps, which the recipe decodes.": "让标准 YOLO 止于原始特征图，再由预设解码。",
  "Gives the parts of a joined head as separate outputs.": "把拼接在一起的检测头拆成多个输出。",
  "How much time 16-bit layers may add, in percent.": "16 位层最多可增加的耗时（百分比）。",
  "Layers get 16 bits until the outputs reach this SQNR, in dB.": "逐层改用 16 位，直到输出达到该信噪比（dB）。",

  // In place of flags and commands.
  "“Cut the head: no”": "“截去检测头：否”", "the .rknn": ".rknn 文件", "(your upload)": "（上传的文件）",
  "a decoder of your own (command line only)": "自己的解码器（仅限命令行）",
  "a file of custom operators (command line only)": "自定义算子文件（仅限命令行）",
  "a second model (command line only)": "第二个模型（仅限命令行）", "an option of the command line": "命令行的一个选项",
  "the Accuracy tab": "“精度”页", "the Graph tab": "“模型图”页", "the check beside the form": "表单旁的检查",

  // The check.
  "Choose a model first.": "请先选择模型。", "Choose which model to convert.": "请选择要转换的模型。",
  "Wait for the upload to finish.": "请等待上传完成。", "An upload has failed. Try it again, or dismiss it.": "有上传失败。请重试或忽略。",
  "Checking the model…": "正在检查模型…", "Checking the model. The build starts right after…": "正在检查模型，随后开始转换…",
  "Check again": "重新检查", "Convert": "开始转换", "Findings": "检查结果", "Input {0}": "输入 {0}",
  "It converts, and {0} of its work runs on the NPU.": "可以转换，{0} 的计算在 NPU 上运行。",
  "It converts. How much of its work runs on the NPU depends on the data.": "可以转换。NPU 的计算占比取决于数据。",
  "It can't be converted as it is. The findings say why.": "该模型无法直接转换，原因见检查结果。",
  "The board's runtime lacks an operator that it needs. The findings say which.": "开发板的运行时缺少所需的算子，详见检查结果。",
  "The build will be {0}.": "将转换为 {0}。", "The build will be quantized on your photos.": "将用你的图片进行量化。",
  "The model is quantized already, so it needs no photos.": "该模型已经量化，无需图片。",
  "Without photos the build will be float16. With them it is int8, which is usually faster.":
    "不提供图片将得到 float16 模型；提供图片则得到通常更快的 int8 模型。",
  "The layers that you ticked for #{0} are not kept. This build chooses its types anew.": "为 #{0} 勾选的层不会保留。本次转换将重新选择各层的类型。",
  "With no recipe, check the mean, std and colour order yourself.": "未选择预设，请自行核对均值、标准差和颜色顺序。",

  // A build.
  "Change the settings": "修改设置", "Delete this build and its files?": "删除此次转换及其文件？", "rebuilt from #{0}": "基于 #{0}",
  "Try a photo": "试用图片", "Score it": "评测", "Compare": "对比", "Download": "下载", "Rebuild": "重新转换",
  "Compare with": "对比对象", "Finish another build, to compare it with this one.": "再完成一次转换后即可对比。",
  "Score both builds on the same labelled photos, to compare their scores here.": "用同一批带标注的图片评测两次转换，即可在此对比得分。",

  // Photos and scores.
  "Samples from the build": "转换时的样例", "Choose a photo": "选择图片", "Result": "结果", "Score": "得分", "Against float": "相对浮点模型",
  "These outputs can't be drawn without a recipe and a photo. Here is how close they are to float.":
    "没有预设和图片就无法绘制结果。以下是输出与浮点模型的接近程度。",
  "Agreement with float: {0}": "与浮点结果的一致率：{0}", "Test photos": "测试图片", "Labels": "标注", "Label offset": "标签偏移",
  "A few hundred that the build was not calibrated on.": "几百张未用于校准的图片。",
  "The build was calibrated on these, so the score may flatter it.": "这些图片已用于校准，得分可能偏高。",
  "COCO's JSON, YOLO's text files, a CSV of classes, or masks. Without labels you get the agreement with float.":
    "COCO 的 JSON、YOLO 的文本文件、类别 CSV 或掩码。没有标注时给出与浮点结果的一致率。",
  "The photos' folders are their classes": "图片所在的文件夹即其类别",
  "Added to each label, as for a background class.": "加到每个标签上，例如模型含背景类时。",
  "Score this build": "开始评测", "Simulated on {0} photo(s)": "在 {0} 张图片上的仿真结果",
  "The photos that lost most to float": "相对浮点模型损失最大的图片",
  "{0} differs by {1}, with a 95% interval from {2} to {3}.": "{0} 相差 {1}，95% 置信区间为 {2} 到 {3}。",
  "{0} differs by {1}. There are too few photos for an interval.": "{0} 相差 {1}。图片太少，无法给出置信区间。",
  "Top-1": "Top-1", "Top-5": "Top-5", "Box mAP": "检测框 mAP", "Box mAP at 0.5": "检测框 mAP@0.5", "Rotated mAP": "旋转框 mAP",
  "Rotated mAP at 0.5": "旋转框 mAP@0.5", "Mask mAP": "掩码 mAP", "Mask mAP at 0.5": "掩码 mAP@0.5", "Keypoint mAP": "关键点 mAP",
  "Keypoint mAP at 0.5": "关键点 mAP@0.5", "Mean IoU": "平均交并比", "Lines found": "文本行检出率", "Lines right": "整行正确率",
  "Character error rate": "字符错误率", "Cosine": "余弦相似度", "PSNR": "峰值信噪比",

  // Downloads.
  "Make it": "生成", "Make it again": "重新生成", "Write it anyway": "仍然生成", "Details": "详情", "Report": "报告",
  "Photos to verify it on": "用于验证的图片",
  "It had no photos to be verified on. Give some, and make it again.": "没有可用于验证的图片。请提供一些，再重新生成。",
  "Deployed folder": "部署文件夹", "Time limit": "时间上限", "For each step of the compiler, in seconds.": "编译器每一步的时限（秒）。",
  "For the board. Rockchip's compiler makes it, which may take minutes.": "用于开发板，由 Rockchip 编译器生成，可能需要几分钟。",
  "For the board, through Mesa's Teflon delegate.": "用于开发板，通过 Mesa 的 Teflon 委托运行。",
  "A C++ project with the model, which runs it on photos and cameras. Its README has the steps.":
    "含模型的 C++ 工程，可处理图片和摄像头画面。步骤见其 README。",
  "A standard quantized ONNX graph.": "标准的量化 ONNX 模型。", "This build's report, as one page.": "本次转换的单页报告。",
  "For the simulator, from Python or C. Rockchip's runtime doesn't load it.": "用于在 Python 或 C 中仿真，Rockchip 运行时无法加载。",
  "Rockchip's toolkit is not installed. In a terminal, run `knapper vendor install`.":
    "尚未安装 Rockchip 工具链。请在终端运行 `knapper vendor install`。",
  "This needs a build with a recipe. Change the settings, and choose one.": "需要带预设的转换。请修改设置并选择预设。",
  "Verified. In Rockchip's simulator, the compiled model gives this build's results.": "已验证。编译后的模型在 Rockchip 仿真器中的结果与本次转换一致。",
  "Not verified. The model has compiled, but its results could not be confirmed.": "未验证。模型已编译，但其结果未能确认。",
  "Refused. The compiled model is not fit to ship.": "已拒绝。编译后的模型不适合发布。",
});
